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
from typing import Callable

from harness.errors import InputError, Unsupported
from harness.guards.ledger import GuardTripped
from harness.protocol import events
from harness.protocol.observed import Observed
from harness.protocol.spec import CellSpec, events_file, log_file, stacks_file
from harness.protocol.stream import EventWriter
from harness.runtime.process.rank.context import Job
from harness.runtime.process.supervise import keeper, machine
from harness.runtime.process.supervise.imports import import_quickly

_GLOO_SECONDS = 0.05


def run_rank(spec: CellSpec, rank: int) -> int:
    keeper.redirect_output(log_file(spec.logs, rank))
    # A bare descriptor stays open to the very end of interpreter exit.
    stacks = os.open(stacks_file(spec.logs, rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    faulthandler.enable(stacks)
    faulthandler.register(keeper.DUMP_SIGNAL, stacks)
    writer = EventWriter(events_file(spec.logs, rank))
    pid = os.getpid()
    writer.emit(events.Start(pid))
    atexit.register(lambda: writer.emit(events.InterpreterExit()) if os.getpid() == pid else None)
    try:
        writer.emit(events.Observed(Observed(glibc=machine.glibc(), versions=machine.versions())))
        if spec.confinement:  # now, since a framework starts threads. Other jobs do not even import it
            spec = importlib.import_module("harness.runtime.process.confine.enter").enter(spec, rank)
            importlib.import_module("harness.runtime.process.rank.uploads").leave_out(spec)
        _load_and_run(Job(spec, rank, writer))
    except Unsupported as reason:
        writer.emit(events.Unsupported(str(reason), reason.is_not_taken))
        return 1
    except BaseException as error:
        if os.getpid() != pid:
            raise  # a process that the job forked
        print(report_error(error, writer), file=sys.stderr, flush=True)
        return 1
    finally:
        if spec.device == "cuda" and os.getpid() == pid:
            writer.emit(events.Metrics({"peak_gpu_memory_mb": machine.peak_gpu_memory_mb()}))
    writer.emit(events.Phase("exit"))
    writer.emit(events.Finished())
    return 0


def _load_and_run(job: Job) -> None:
    script = job.folder / "job.py"
    sys.path.insert(0, str(job.folder))
    sys.argv = [str(script)]
    patches = load_patches(job.spec)
    _call_each(patches, "before_imports")
    run_job(job, patches, lambda: _load("job", script))


def load_patches(spec: CellSpec) -> list[ModuleType]:
    return [_load(f"patch_{path.stem}", path) for path in map(Path, spec.patches)]


def run_job(job: Job, patches: list[ModuleType], load_script: Callable[[], object]) -> None:
    if job.spec.framework == "torch" and job.spec.backend == "gloo" and job.spec.processes > 1:
        # A thread of gloo's takes the GIL to free the last collective's tensors. If Python has begun to end by then,
        # the rank aborts. That is chance, and no fault of the job's.
        atexit.register(time.sleep, _GLOO_SECONDS)
    if not job.spec.starts_plainly:
        framework = import_quickly(f"harness.runtime.process.rank.{job.spec.framework}.session")
        framework.begin(job)
        job.at_exit.append(lambda: framework.end(job))
    module = load_script()
    _call_each(patches, "apply", module)
    if not hasattr(module, job.spec.entry):
        raise InputError(f"{job.folder / 'job.py'} has no function {job.spec.entry}(job).")
    try:
        getattr(module, job.spec.entry)(job)
    except SystemExit as leaving:
        if leaving.code:
            raise
    began = time.perf_counter()
    for last_check in job.at_end:
        last_check()
    if job.guards.seconds:
        job.record(guard_seconds=job.guards.seconds + job.events.seconds + time.perf_counter() - began)
    for last in job.at_exit:
        last()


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


def report_error(error: BaseException, writer: EventWriter) -> str:
    """Returns its traceback."""
    if isinstance(error, SystemExit) and isinstance(error.__context__, Exception):
        error = error.__context__  # as under Hydra, which prints the job's error and exits
    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    if isinstance(error, GuardTripped):
        writer.emit(events.Failure("guard", error.guard, str(error), "", error.step))
        trace += f"guard {error.guard}{'' if error.step is None else f' at step {error.step}'}: {error}"
    else:
        writer.emit(events.Failure("exception", type(error).__name__, str(error), trace))
    return trace
