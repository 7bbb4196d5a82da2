"""What a guard of steps is, and what it can say."""

from __future__ import annotations

from typing import Any, Sequence

from harness.guards.base import CannotCheck, NotNeeded, Problem, some
from harness.runtime.watch.steps import Step

__all__ = ["CannotCheck", "FactGuard", "Guard", "NotNeeded", "Problem", "some"]


class Guard:
    """One is made for each training. Its methods return what is wrong, or None, or raise `CannotCheck`."""

    name: str
    reads_weights = False
    is_cause = False  # of what other guards find, so it speaks first

    def after_step(self, step: Step) -> Problem | None:
        raise NotImplementedError

    def at_end(self, step: Step) -> Problem | None:
        """`step` is the last one again, with the weights read."""
        return None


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
