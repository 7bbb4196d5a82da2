"""What sitecustomize.py calls: as a Python starts, as it imports a framework, and as it exits."""

from __future__ import annotations

import functools
import importlib
import inspect
import multiprocessing.process
import os
import sys
import traceback
from typing import Mapping, NoReturn

from harness.errors import Stop, Unsupported, in_words
from harness.protocol import command, events, gaps, secrets
from harness.protocol.spec import CellSpec, log_file
from harness.runtime import integrations
from harness.runtime.instrument import boundary
from harness.runtime.instrument.boundary import Boundary, Follower
from harness.runtime.instrument.imports import when_imported
from harness.runtime.process.attach import ranks
from harness.runtime.process.attach.job import AttachedJob
from harness.runtime.process.confine import renames
from harness.runtime.process.rank import lifecycle, uploads
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.process.script import entry as entries
from harness.runtime.process.script import intent, program
from harness.runtime.process.supervise import injection, machine
from harness.runtime.watch import lines

_handled: list[BaseException] = []  # the error for which the job called sys.exit, as Hydra does
_has_finished = False
_behind = Boundary()


@functools.lru_cache(maxsize=None)
def _job() -> AttachedJob:
    return AttachedJob(CellSpec.read(os.environ[injection.SPEC]))


@functools.lru_cache(maxsize=None)
def _entry() -> command.Entry:
    return ranks.original(command.parse([sys.executable, *machine.command_line()[1:]]))


def start() -> None:
    """Only in a cell, or under a step limit."""
    spec, entry = _job().spec, _entry()
    if spec.confinement:
        renames.copy_where_refused()
        uploads.leave_out(spec)
    if spec.config["train"]["max_steps"]:
        from harness.runtime.emulate import loop_ends

        loop_ends.allow()
    if not (spec.is_watch or spec.is_program):
        if entry.launcher:  # which each rank of the cell would start again, all on one port
            program.hand_back(spec)
        return
    if entry.launcher and not spec.is_watch:
        ranks.take_launchers_place(_job(), entry)
    if not entry.launcher and (folder := entries.installed_package(entry)):
        lines.count_as_own(folder)
    if spec.config["train"]["max_steps"] and entry.kind == "script" and not entry.launcher:
        ranks.run_with_loop_ends(entry)


def attach() -> None:
    job, entry = _job(), _entry()
    boundary.process.report = _unwatched
    (job.scratch / "started-framework").touch()
    if entry.launcher:
        return
    if not (job.spec.is_watch or job.spec.is_program):
        intent.on_intent(lambda: program.hand_back(job.spec))
        intent.on_launch(lambda _: program.hand_back(job.spec))
        return
    if folder := entries.installed_package(entry):
        lines.count_as_own(folder)
    job.events.emit(events.Script(folder))
    if job.spec.is_watch:
        job.guards.end_job = _end_at_once
        integrations.install(job)
    else:
        importlib.import_module("harness.runtime.process.script.run").prepare_attached(job)
    when_imported("torch", lambda: _behind.call(_follow_groups))
    when_imported("paddlenlp.trainer", lambda: _behind.call(job.join_group, None, None) if job.ranks > 1 else None)
    if not job.spec.is_watch:
        intent.on_intent(lambda: ranks.multiply(job, entry))
        intent.on_launch(lambda launched: ranks.launch_and_return(job, launched))
    _behind.follow(sys, "exit", _exit, always=True)
    _behind.follow(os, "_exit", _exit_at_once, always=True)
    for name in ("execv", "execve"):
        _behind.follow(os, name, lambda *_, **__: _exit_at_once(0), always=True)
    _behind.follow(multiprocessing.process.BaseProcess, "run", _run_process, always=True)


def finish(error: BaseException | None = None) -> None:
    global _has_finished
    job, error = _job(), error or _uncaught() or next(reversed(_handled), None)
    if _has_finished or _entry().launcher or not (job.spec.is_watch or job.spec.is_program):
        return
    _has_finished = True
    activity = monitor_of(job).activity
    if "paddle" in sys.modules and not (error or activity.meant_to_train or activity.has_called_a_model):
        error = Unsupported("Of Paddle's loops, only paddlenlp's Trainer can be watched.")
    if error or activity.meant_to_train or activity.other_gradients:
        job.speak()
    if not job.has_spoken:
        return
    try:
        if error:
            lifecycle.judge_last_steps(job, error)
        else:
            lifecycle.run_last_checks(job, lambda check: boundary.process.is_off or _behind.call(check))
    except Stop as raised:
        error = error or raised
    if (trace := lifecycle.end(job.events, error)) and job.spec.is_watch:  # whose output goes to the terminal alone
        with log_file(job.spec.logs, 0).open("a", errors="backslashreplace") as log:
            log.write(secrets.hidden(trace))
    job.events.emit(events.InterpreterExit())


def _end_at_once(fault: Exception) -> NoReturn:
    """An exception would run the job's handlers, which may save its few steps over a finished model."""
    if _has_finished:  # the job has ended by itself
        raise fault
    try:
        finish(fault)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
    finally:
        os._exit(1)


def _unwatched(what: str, error: Exception, is_total: bool) -> None:
    why = error if isinstance(error, boundary.Unwatchable) else f"the harness failed with {in_words(error)}"
    job, said = _job(), f"{what}, since {why}"
    boundary.process.is_off |= is_total and not job.config.train.max_steps  # whose steps must still be counted
    gaps.tell(job.scratch, said, is_total)
    job.events.emit(events.Unwatched(said, is_total, "".join(traceback.format_tb(error.__traceback__))))


def _uncaught() -> BaseException | None:
    """pytest, and debuggers, also leave there an error that they have caught."""
    error = getattr(sys, "last_value", None)
    trace = getattr(sys, "last_traceback", None)
    return error if trace is None or trace.tb_frame.f_back is None else None


def _follow_groups() -> None:
    if (distributed := sys.modules["torch.distributed"]).is_available():
        signature = inspect.signature(distributed.init_process_group)
        _behind.follow(distributed, "init_process_group", lambda *a, **k: _join(signature.bind(*a, **k).arguments))


def _join(given: Mapping[str, int]) -> Follower:
    rank, size = (None if given.get(name) == -1 else given.get(name) for name in ("rank", "world_size"))
    _job().join_group(rank, size)
    yield


def _exit(status: object = None) -> Follower:
    if status and isinstance(error := sys.exc_info()[1], Exception):
        _handled.append(error)
    yield


def _exit_at_once(status: int) -> Follower:
    if not status and _job().has_spoken:
        finish()
    yield


def _run_process(_process: object) -> Follower:
    """multiprocessing prints a child's error itself, and a forked child never comes to interpreter exit."""
    if isinstance(error := (yield).error, Exception):
        _handled.append(error)
    if _job().has_spoken:
        finish()
