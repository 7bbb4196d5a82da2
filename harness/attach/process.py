"""What sitecustomize.py calls: as a Python starts, as it imports a framework, and as it exits."""

from __future__ import annotations

import functools
import importlib
import multiprocessing.process
import os
import sys
from pathlib import Path
from typing import Any, Callable

from harness.attach import ranks
from harness.attach.job import AttachedJob
from harness.errors import Unsupported
from harness.protocol import command, events, secrets
from harness.protocol.spec import CellSpec, log_file
from harness.rank.monitor import monitor_of
from harness.rank.run import report_error
from harness.script import entry as entries
from harness.script import intent, loop_ends, loops, program
from harness.supervise import injection
from harness.watch import lines
from harness.watch.imports import when_imported
from harness.watch.wrapping import around, bound

_handled: list[BaseException] = []  # the error for which the job called sys.exit, as Hydra does
_has_finished = False


@functools.lru_cache(maxsize=None)
def _job() -> AttachedJob:
    return AttachedJob(CellSpec.read(os.environ[injection.SPEC]))


@functools.lru_cache(maxsize=None)
def _entry() -> command.Entry:
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    return ranks.original(command.parse([sys.executable, *words[1:]]))


def start() -> None:
    """Only in a cell, or under a step limit."""
    spec, entry = _job().spec, _entry()
    if spec.config["train"]["max_steps"]:
        loop_ends.allow()
    if not (spec.is_watch or spec.is_program):
        return
    if entry.launcher and not spec.is_watch:
        ranks.take_launchers_place(_job(), entry)
    if not entry.launcher and (folder := entries.installed_package(entry)):
        lines.count_as_own(folder)
    if spec.config["train"]["max_steps"] and entry.kind == "script" and not entry.launcher:
        ranks.run_with_loop_ends(entry)


def attach() -> None:
    job, entry = _job(), _entry()
    for framework in ("torch", "paddle"):
        when_imported(framework, (job.scratch / "started-framework").touch)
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
        loops.install(job)
    else:
        importlib.import_module("harness.script.run").prepare_attached(job)
    when_imported("torch", lambda: around(sys.modules["torch.distributed"], "init_process_group", _join))
    when_imported("paddlenlp.trainer", lambda: job.join_group(None, None) if job.ranks > 1 else None)
    if not job.spec.is_watch:
        intent.on_intent(lambda: ranks.multiply(job, entry))
        intent.on_launch(lambda launched: ranks.launch_and_return(job, launched))
    around(sys, "exit", _exit)
    around(os, "_exit", _exit_at_once)
    around(multiprocessing.process.BaseProcess, "run", _run_process)


def finish() -> None:
    global _has_finished
    job, error = _job(), getattr(sys, "last_value", None) or next(reversed(_handled), None)
    if _has_finished or _entry().launcher or not (job.spec.is_watch or job.spec.is_program):
        return
    _has_finished = True
    if error or monitor_of(job).activity.meant_to_train:
        job.speak()
    if not job.has_spoken:
        return
    try:
        for last_check in () if error else job.at_end:
            last_check()
    except Exception as raised:
        error = raised
    if isinstance(error, Unsupported):
        job.events.emit(events.Unsupported(str(error), error.is_not_taken))
    elif error:
        trace = report_error(error, job.events)
        if job.spec.is_watch:  # whose output goes to the terminal alone
            with log_file(job.spec.logs, 0).open("a", errors="backslashreplace") as log:
                log.write(secrets.hidden(trace))
    else:
        job.record(guard_seconds=job.guards.seconds + job.events.seconds)
        job.events.emit(events.Finished())
    job.events.emit(events.InterpreterExit())


def _join(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    given = bound(usual, *arguments, **keywords).arguments
    rank, size = (
        value if (value := given.get(name, -1)) not in (-1, None) else None for name in ("rank", "world_size")
    )
    _job().join_group(rank, size)
    return usual(*arguments, **keywords)


def _exit(usual: Callable[..., Any], status: Any = None) -> Any:
    if status and isinstance(error := sys.exc_info()[1], Exception):
        _handled.append(error)
    return usual(status)


def _exit_at_once(usual: Callable[..., Any], status: int) -> Any:
    if not status and _job().has_spoken:
        finish()
    return usual(status)


def _run_process(usual: Callable[..., Any], process: Any) -> Any:
    """multiprocessing prints a child's error itself, and a forked child never comes to interpreter exit."""
    try:
        return usual(process)
    except Exception as error:
        _handled.append(error)
        raise
    finally:
        if _job().has_spoken:
            finish()
