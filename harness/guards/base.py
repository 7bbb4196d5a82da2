"""What a guard is, and what it can say."""

from __future__ import annotations

from typing import Callable, ClassVar, Iterable, NamedTuple, Protocol, TypeVar

from harness.protocol.findings import Level, Status
from harness.runtime.instrument.boundary import Boundary
from harness.runtime.watch.activity import Activity
from harness.runtime.watch.steps import Step
from harness.runtime.watch.subscriber import Subscriber

Shared = TypeVar("Shared")


class Problem(NamedTuple):
    message: str  # what is wrong, why, and the remedy
    level: Level = "fault"
    where: str | None = None  # the user's line, if that is not the one which took the step
    step: int | None = None  # if that is not the current one


class State(NamedTuple):
    """Why a guard has not looked."""

    status: Status
    reason: str


def not_checked(reason: str) -> State:
    return State("not checked", reason)


def not_needed(reason: str) -> State:
    """The fault cannot happen in this run."""
    return State("not needed", reason)


class Listener(Protocol):
    def hear(self, guard: str, said: Problem | State | None) -> None: ...


class Guard(Subscriber):
    """Its `@on` methods handle events, and call `held`, `fault`, `note` or `cannot_look`.

    What it says of a call goes with that call's step, so all ranks learn of it together. Only its first fault and its
    first note are reported.
    """

    name: str  # that of its file
    unseen: ClassVar[State | None] = None  # its state if it says nothing. Otherwise the controller says why
    reads_weights: ClassVar[bool] = False  # it needs `Step.parameters`
    priority: ClassVar[int] = 0  # a cause has a higher one than its symptoms, so that it is reported first

    def __init__(self, activity: Activity, boundary: Boundary, listener: Listener) -> None:
        self.name, self._listener = type(self).__module__.rpartition(".")[2], listener
        super().__init__(activity, boundary)

    @staticmethod
    def needs_under_torch() -> tuple[type[Subscriber], ...]:
        """For a guard of any framework: trackers that import torch, and so are made only once the job has."""
        return ()

    def held(self) -> None:
        """It has looked, and found nothing."""
        self._listener.hear(self.name, None)

    def fault(self, message: str, where: str | None = None, step: int | None = None) -> None:
        self._listener.hear(self.name, Problem(message, "fault", where, step))

    def note(self, message: str, where: str | None = None, step: int | None = None) -> None:
        """For what may be deliberate. It fails nothing."""
        self._listener.hear(self.name, Problem(message, "note", where, step))

    def cannot_look(self, state: State) -> None:
        """It counts only if the guard never looks."""
        self._listener.hear(self.name, state)

    def share(self, value: object) -> None:
        """Sends a plain value to the other ranks, with the current step."""
        self.activity.facts.append(value)

    def later(self, check: Callable[[], None]) -> None:
        """Runs `check` when the current step is read. To read a tensor at once would wait for the GPU."""
        self.activity.facts.append(lambda: self.boundary.call(check))


def shared(step: Step, kind: type[Shared]) -> list[list[Shared]]:
    """For each rank, the values of this type that it has shared in the step."""
    return [[each for each in share.facts if isinstance(each, kind)] for share in step.shares]


def some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")
