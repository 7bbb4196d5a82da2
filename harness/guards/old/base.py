"""What a guard of steps is, and what it can say."""

from __future__ import annotations

from typing import Any, Sequence

from harness.guards.base import CannotCheck, NotNeeded, Problem, some
from harness.runtime.watch.steps import Step

__all__ = ["CannotCheck", "FactGuard", "NotNeeded", "Problem", "some"]


class FactGuard:
    """One is made for the whole job. It is called only when there is a fact of a kind that it `reads`."""

    name: str
    reads: tuple[type, ...]
    without_facts: CannotCheck  # its state in a job that gives it none

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        """`facts` has a list for each rank. After the last step there is no `step`, and only this rank's list."""
        raise NotImplementedError

    def at_end(self) -> Problem | None:
        return None
