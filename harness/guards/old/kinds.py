"""A guard whose facts each stand alone."""

from __future__ import annotations

from typing import Any, Sequence

from harness.guards.old.base import FactGuard, Problem
from harness.runtime.watch.steps import Step


class OfEachFact(FactGuard):
    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        found = filter(None, (self.problem(fact) for rank in facts for fact in rank if getattr(fact, "kind", True)))
        return min(found, key=lambda problem: problem.level != "fault", default=None)

    def problem(self, fact: Any) -> Problem | None:
        """Not asked of a fact whose `kind` is None, which says only that the guard has looked."""
        raise NotImplementedError
