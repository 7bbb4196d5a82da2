"""Which guards are on, and what each could see."""

from __future__ import annotations

from typing import Iterable, Mapping

from harness.errors import choose
from harness.worker.events import EventWriter

HELD, NOT_CHECKED, NOT_NEEDED = "held", "not checked: ", "not needed: "


class GuardTripped(Exception):
    def __init__(self, guard: str, step: int | None, message: str) -> None:
        super().__init__(message)
        self.guard, self.step = guard, step


class Blind(Exception):
    """A guard cannot look, for the reason in the message."""

    state = NOT_CHECKED


class Idle(Blind):
    """The fault cannot happen in this run."""

    state = NOT_NEEDED


def in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


class Ledger:
    def __init__(self, switches: Mapping[str, bool], events: EventWriter) -> None:
        self._switches, self._events = switches, events
        self.seconds = 0.0  # that the guards have taken
        self._said: dict[str, str] = {}
        self._given_up: set[str] = set()

    def is_on(self, name: str) -> bool:
        return self._switches[choose("guard", name, self._switches)]

    def looked(self, name: str) -> None:
        self._say(name, HELD)

    def could_not_look(self, name: str, reason: Blind) -> None:
        """A guard that has looked once has looked."""
        if self._said.get(name) != HELD:
            self._say(name, f"{reason.state}{reason}")

    def give_up(self, names: Iterable[str], reason: str) -> None:
        """These have missed a part of the job, whatever they saw before or see later."""
        for name in names:
            self._say(name, NOT_CHECKED + reason)
            self._given_up.add(name)

    def judge(self, name: str, problem: str | None, step: int | None = None) -> None:
        if self.is_on(name):
            self.looked(name)
            if problem:
                raise GuardTripped(name, step, problem)

    def _say(self, name: str, state: str) -> None:
        if self._said.get(name) != state and name not in self._given_up:
            self._said[name] = state
            self._events.emit("guard", name=name, state=state)
