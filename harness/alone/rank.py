"""Runs the job in this process. Its output stays on the terminal, and its errors go up to the caller."""

import importlib
import os
import resource
import sys
import threading
from typing import Any

from harness.controller.config.plan import Task
from harness.controller.reports.console import out
from harness.controller.reports.live import LiveView
from harness.controller.runner.launch import Start
from harness.errors import InputError
from harness.protocol import events, secrets
from harness.protocol.spec import CellSpec, events_file
from harness.protocol.stream import EventReader, EventWriter
from harness.runtime.process.rank import lifecycle
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.run import load_patches, run_job

# Trainer prints its own steps and scores. A bar that redraws itself would fight with a debugger's prompt.
_SHOWN = (events.Observed, events.Checkpoint, events.Note, events.Change, events.Sample)
_SECONDS_BETWEEN_LINES = 1.0


def run(task: Task, start: Start, rank: int, namespace: dict[str, Any]) -> None:
    """`namespace` holds the globals of job.py."""
    spec = CellSpec.of(secrets.revealed(vars(start.spec)))
    if spec.processes == 1:
        os.environ.clear()  # of a launcher's variables, from which Trainer would make a group of one
    os.environ.update(start.variables)
    # The framework is imported already, and has read the variables.
    importlib.import_module(f"harness.runtime.process.rank.{spec.framework}.session").use_threads(
        int(os.environ["OMP_NUM_THREADS"])
    )
    writer, pid = _Shown(task, start, rank), os.getpid()
    lifecycle.begin(writer)
    script = _Script()
    script.__dict__ = namespace  # not sys.modules["__main__"], which may be a profiler's
    try:
        patches = load_patches(spec)
        if early := [patch for patch in patches if hasattr(patch, "before_imports")]:
            raise InputError(f"{early[0].__file__} acts before the imports, so it needs `harness run`.")
        run_job(Job(spec, rank, writer), patches, lambda: script)
    except BaseException as error:
        if os.getpid() == pid:
            lifecycle.end(writer, error)
        raise
    lifecycle.end(writer, None)
    writer.emit(events.InterpreterExit())  # no keeper will see this process end
    writer.emit(events.Exit(0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024))


class _Script:
    """job.py as a module, for a case's patches to change."""


class _Shown(EventWriter):
    """The main rank also prints its events, as they were stored: without secrets."""

    def __init__(self, task: Task, start: Start, rank: int) -> None:
        file = events_file(start.spec.logs, rank)
        super().__init__(file)
        self._task, self._view = task, LiveView()
        self._stored = EventReader(file) if rank == 0 else None
        self._phase, self._last_line = "setup", 0.0

    def emit(self, event: events.Event) -> None:
        super().emit(event)
        for stored in self._stored.new() if self._stored else ():
            self._show(stored)
        if isinstance(event, events.Failure) and threading.current_thread() is not threading.main_thread():
            # Paddle's loader has printed its error, and the main thread would wait for it for ever.
            sys.stdout.flush()
            os._exit(1)

    def _show(self, event: events.Event) -> None:
        if isinstance(event, _SHOWN):
            self._view.follow(self._task, event)
        elif isinstance(event, events.Phase):
            self._phase = event.name
        elif isinstance(event, events.Progress) and event.total and self._phase != "train":  # noqa: SIM102
            if event.done == event.total or event.time - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._last_line = event.time
                out.print(f"{self._phase} {event.done}/{event.total}")
