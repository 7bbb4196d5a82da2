"""One rank: loads the scenario's job, runs it, and says how that ended."""

from __future__ import annotations

import atexit
import faulthandler
import importlib.util
import os
import sys
import time
import traceback
from pathlib import Path
from types import ModuleType

from harness.errors import InputError, Unsupported
from harness.worker import keeper, machine
from harness.worker.context import Job
from harness.worker.events import EventWriter
from harness.worker.guards.ledger import GuardTripped
from harness.worker.imports import import_quickly
from harness.worker.order import Order, events_file, log_file, stacks_file


def run_rank(order: Order, rank: int) -> int:
    keeper.redirect_output(log_file(order.logs, rank))
    # A bare descriptor stays open to the very end of interpreter exit.
    stacks = os.open(stacks_file(order.logs, rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    faulthandler.enable(stacks)
    faulthandler.register(keeper.DUMP_SIGNAL, stacks)
    events = EventWriter(events_file(order.logs, rank))
    pid = os.getpid()
    events.emit("start", pid=pid)
    atexit.register(lambda: events.emit("interpreter_exit") if os.getpid() == pid else None)
    try:
        events.emit("observed", glibc=machine.glibc(), versions=machine.versions())
        _run_job(Job(order, rank, events))
    except Unsupported as reason:
        events.emit("unsupported", reason=str(reason))
        return 1
    except BaseException as error:
        if os.getpid() != pid:
            raise  # a process that the job forked
        _report(error, events)
        return 1
    events.emit("phase", name="exit")
    events.emit("finished")
    return 0


def _run_job(job: Job) -> None:
    script = job.folder / "job.py"
    sys.path.insert(0, str(job.folder))
    sys.argv = [str(script)]
    patches = [_load(f"patch_{path.stem}", path) for path in map(Path, job.order.patches)]
    _call_each(patches, "before_imports")
    framework = import_quickly(f"harness.worker.{job.order.framework}.session")
    framework.begin(job)
    module = _load("job", script)
    _call_each(patches, "apply", module)
    if not hasattr(module, job.order.entry):
        raise InputError(f"{script} has no function {job.order.entry}(job).")
    try:
        getattr(module, job.order.entry)(job)
    except SystemExit as leaving:
        if leaving.code:
            raise
    began = time.perf_counter()
    for last_check in job.at_end:
        last_check()
    if job.guards.seconds:
        job.record(guard_seconds=job.guards.seconds + job.events.seconds + time.perf_counter() - began)
    framework.end(job)


def _call_each(patches: list[ModuleType], function: str, *arguments: object) -> None:
    for patch in patches:
        if hasattr(patch, function):
            getattr(patch, function)(*arguments)


def _load(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _report(error: BaseException, events: EventWriter) -> None:
    trace = traceback.format_exc()
    if isinstance(error, GuardTripped):
        events.emit("failure", kind="guard", type=error.guard, message=str(error), step=error.step, traceback="")
        trace += f"guard {error.guard}{'' if error.step is None else f' at step {error.step}'}: {error}"
    else:
        events.emit("failure", kind="exception", type=type(error).__name__, message=str(error), traceback=trace)
    print(trace, file=sys.stderr, flush=True)
