"""Follows the processes that attach themselves below a command. They are nobody's known children."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from harness.protocol import events, gaps, progress
from harness.protocol.events import Event
from harness.protocol.spec import CellSpec, attached_events
from harness.protocol.stream import EventReader, EventWriter
from harness.runtime.process.supervise import injection, keeper, processes
from harness.runtime.process.supervise.strangers import ProcessTable, Strangers
from harness.runtime.process.supervise.watchdog import Watchdog


class Following:
    def __init__(self, spec: CellSpec, command: int, table: ProcessTable = processes) -> None:
        """`command` is the process at the top."""
        self._spec, self._command, self._table = spec, command, table
        self._readers: dict[Path, EventReader] = {}
        self._signs_of_life: dict[Path, int] = {}
        self._running: dict[Path, int] = {}
        self._watchdog = Watchdog(spec.watchdog.seconds, spec.watchdog.setup_seconds, time.monotonic())
        self._strangers = Strangers(command, table)
        self._unwatched: str | None = None
        self.escapes_limit = False  # the job is cut short, and has a Python whose steps nothing counts
        self.is_hung = False  # until a process makes progress again

    def new_events(self) -> list[Event]:
        found: list[Event] = []
        self._look_for_gaps()
        for file in attached_events(self._spec.logs):
            for event in [*self._readers.setdefault(file, EventReader(file)).new(), *self._progress(file)]:
                if isinstance(event, events.Start):
                    self._running[file] = event.pid
                if isinstance(event, (events.InterpreterExit, events.Replaced)) and file in self._running:
                    self._watchdog.notice(self._running.pop(file), events.Phase("exit"), time.monotonic())
                if file in self._running and not isinstance(event, events.Hang):
                    self._watchdog.notice(self._running[file], event, time.monotonic())
                    self.is_hung = False
                found.append(event)
        return found

    def calls_a_hang(self) -> float | None:
        """The silence, once it is too long. Each process has then dumped its stacks."""
        silence = None if self.is_hung else self._watchdog.hung_for(time.monotonic())
        # A job that is not watched is silent too.
        if not silence or self._unwatched or not gaps.sees_all(self._spec.scratch):
            return None
        self.is_hung = True
        # The number of one that has died may be a stranger's by now.
        below = {self._command, *self._table.descendants(self._command)}
        for file, pid in self._running.items():
            if pid in below:
                with contextlib.suppress(OSError):
                    EventWriter(file).emit(events.Hang(silence))
                processes.signal_running_thread(pid, keeper.DUMP_SIGNAL)
        time.sleep(keeper.DUMP_SECONDS)
        return silence

    def notice_leftovers(self, left: set[int]) -> None:
        """`left` have outlived the command. Beside a training that is over, such a process is only a helper."""
        if self._unwatched:
            return
        if left & set(self._running.values()) or (left and not self._readers):
            self._unwatched = "the command left it running in the background"
            gaps.say(f"not watched: the rest of the job, since {self._unwatched}. The job goes on.")

    def before_ending(self) -> None:
        for file in self._running:
            EventWriter(file).emit(events.Ended())

    def ending(self, status: int | None, silence: float | None = None) -> events.CommandExit:
        python, framework = (injection.has_started(self._spec, each) for each in ("python", "framework"))
        unwatched = self._unwatched or (None if gaps.sees_all(self._spec.scratch) else "watching stopped on the way")
        return events.CommandExit(status, silence, python, framework, unwatched)

    def _progress(self, file: Path) -> list[Event]:
        if not (found := progress.read(file)) or found[1] == self._signs_of_life.get(file):
            return []
        self._signs_of_life[file] = found[1]
        return [found[0]]

    def _look_for_gaps(self) -> None:
        if self._unwatched:
            return
        if not (self._spec.logs.is_dir() and (self._spec.scratch / "site").is_dir()):
            self._unwatched = "the harness's working folder was deleted"
            gaps.say(f"not watched: the rest of the job, since {self._spec.out} was deleted. The job goes on.")
        elif gaps.sees_all(self._spec.scratch) and (stranger := self._strangers.find()):
            self._unwatched = f"`{stranger}` ran under -I, -E or -S, or with a PYTHONPATH of its own"
            self.escapes_limit = bool(self._spec.config["train"]["max_steps"])
            sequel = "The job is ended, since its steps cannot be counted" if self.escapes_limit else "The job goes on"
            gaps.say(f"not watched: a part of the job, since {self._unwatched}. {sequel}.")
