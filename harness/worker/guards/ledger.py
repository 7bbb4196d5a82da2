"""Which guards are on, and what each could see."""

from __future__ import annotations

from typing import Mapping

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


class Ledger:
    def __init__(self, switches: Mapping[str, bool], events: EventWriter) -> None:
        self._switches, self._events = switches, events
        self.seconds = 0.0  # that the guards have taken
        self._said: dict[str, str] = {}

    def is_on(self, name: str) -> bool:
        return self._switches[choose("guard", name, self._switches)]

    def looked(self, name: str) -> None:
        self._say(name, HELD)

    def could_not_look(self, name: str, reason: Blind) -> None:
        """A guard that has looked once has looked."""
        if self._said.get(name) != HELD:
            self._say(name, f"{reason.state}{reason}")

    def give_up(self, reason: str) -> None:
        for name in self._switches:
            self._say(name, NOT_CHECKED + reason)

    def judge(self, name: str, problem: str | None, step: int | None = None) -> None:
        if self.is_on(name):
            self.looked(name)
            if problem:
                raise GuardTripped(name, step, problem)

    def _say(self, name: str, state: str) -> None:
        if self._said.get(name) != state:
            self._said[name] = state
            self._events.emit("guard", name=name, state=state)
