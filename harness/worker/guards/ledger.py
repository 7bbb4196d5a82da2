"""Which guards are on, and what each could see."""

from __future__ import annotations

from typing import Mapping

from harness.errors import choose
from harness.worker.events import EventWriter


class GuardTripped(Exception):
    def __init__(self, guard: str, step: int | None, message: str) -> None:
        super().__init__(message)
        self.guard, self.step = guard, step


class Blind(Exception):
    """A guard cannot look. The message completes "not checked: ..."."""


class Ledger:
    def __init__(self, switches: Mapping[str, bool], events: EventWriter) -> None:
        self._switches, self._events = switches, events
        self._said: dict[str, str | None] = {}

    def is_on(self, name: str) -> bool:
        return self._switches[choose("guard", name, self._switches)]

    def looked(self, name: str) -> None:
        self._say(name, None)

    def could_not_look(self, name: str, reason: str) -> None:
        """A guard that has looked once has looked."""
        if self._said.get(name, reason) is not None:
            self._say(name, reason)

    def give_up(self, reason: str) -> None:
        for name in self._switches:
            self._say(name, reason)

    def judge(self, name: str, problem: str | None, step: int | None = None) -> None:
        if self.is_on(name):
            self.looked(name)
            if problem:
                raise GuardTripped(name, step, problem)

    def _say(self, name: str, blind: str | None) -> None:
        if self._said.get(name, "") != blind:
            self._said[name] = blind
            self._events.emit("guard", name=name, blind=blind)
