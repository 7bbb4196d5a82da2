"""What a guard of steps is, and what it can say."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple, Sequence

from harness.protocol.findings import Level, Status
from harness.runtime.watch.steps import Step


class Problem(NamedTuple):
    message: str  # what is wrong, why, and the remedy
    level: Level = "fault"
    where: str | None = None  # the user's line, if that is not the one which took the step


class CannotCheck(Exception):
    """A guard cannot look, for the reason in the message."""

    status: Status = "not checked"


class NotNeeded(CannotCheck):
    """The fault cannot happen in this run."""

    status: Status = "not needed"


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


def some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")
