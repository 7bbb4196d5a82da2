"""The `Job` that a scenario's functions are given."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterable

from harness.errors import suggest
from harness.worker.events import EventWriter
from harness.worker.guards.ledger import Ledger
from harness.worker.order import Order


class Section(Dict[str, Any]):
    """A part of the config: a dictionary whose keys are attributes too."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__({key: Section(value) if isinstance(value, dict) else value for key, value in values.items()})

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f'The config has no key "{key}" here.{suggest(key, self)}')
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value


class Job:
    """One rank's view of its cell. docs/scenarios.md lists what is public; the rest is not."""

    def __init__(self, order: Order, rank: int, events: EventWriter) -> None:
        self.order, self.events = order, events
        self.config = Section(order.config)
        self.folder = Path(order.scenario_folder)
        self.out = Path(order.out)
        self.scratch = order.scratch
        self.device = order.device
        self.resume = order.resume
        self.rank, self.ranks = rank, order.processes
        self.is_main = rank == 0
        self.guards = Ledger(self.config.guards, events)
        self.at_end: list[Callable[[], None]] = []  # called once the job's function has returned

    def phase(self, name: str) -> None:
        """Say what the job does from here on. A failure is recorded with its phase."""
        self.events.emit("phase", name=name, cpu=time.process_time())

    def progress(self, done: int | None = None, total: int | None = None) -> None:
        """Tell the watchdog that the job is alive and, given numbers, the user how far this phase is."""
        self.events.emit("progress", done=done, total=total)

    def record(self, **metrics: Any) -> None:
        """Add to the cell's `metrics`. The main rank's values count."""
        self.events.emit("metrics", **metrics)

    def note(self, text: str) -> None:
        """Tell the user something, once, from the main rank."""
        self.events.emit("note", text=text)

    def guard(self, name: str, problem: str | None) -> None:
        """Say that the guard `name` has looked. Given a `problem`, it trips, unless the user has turned it off."""
        self.guards.judge(name, problem)

    def show(self, title: str, pieces: Iterable[tuple[str, bool]]) -> None:
        """Print a sample for `--preview`: pieces of text, each with whether it carries loss."""
        self.events.emit("sample", title=title, pieces=list(pieces))
