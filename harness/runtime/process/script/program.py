"""A command whose inside cannot be seen, such as a shell script. It runs once, and its Pythons attach themselves."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path
from typing import Callable, NoReturn

import harness
from harness.errors import InputError
from harness.protocol import events
from harness.protocol.spec import CellSpec, events_file
from harness.protocol.stream import EventWriter
from harness.runtime.process.rank.context import Job
from harness.runtime.process.supervise import injection, keeper, stand_ins
from harness.runtime.process.supervise.following import Following

_PACKAGE = Path(harness.__file__).parent
_SECONDS_BETWEEN_SIGNS = 1.0


def run(job: Job, words: list[str]) -> None:
    """The keeper clears away whatever is left of it."""
    variables = {**os.environ, **injection.variables(job.spec, _PACKAGE, os.environ)}
    if stand_ins.are_harmless(words):
        variables["PATH"] = stand_ins.on_path(job.scratch, variables.get("PATH", os.defpath))
    try:
        process = subprocess.Popen(words, env=variables)
    except OSError as error:
        raise InputError(f"{words[0]} cannot be started: {error.strerror}.") from None
    following = Following(job.spec, process.pid)
    silence, is_trial_over, last_sign = None, False, 0.0
    while process.poll() is None and not (silence or is_trial_over or following.escapes_limit):
        time.sleep(keeper.POLL_SECONDS)
        is_trial_over = any(isinstance(event, events.TrialOver) for event in following.new_events())
        silence = following.calls_a_hang()
        if time.monotonic() > last_sign + _SECONDS_BETWEEN_SIGNS:  # so that the keeper leaves hangs to us
            last_sign = time.monotonic()
            job.progress()
    following.new_events()
    if process.returncode is None:
        following.before_ending()
    job.events.emit(following.ending(0 if is_trial_over or following.escapes_limit else process.returncode, silence))


def expect_children(job: Job) -> None:
    """A script may leave its training to a Python that it starts."""
    os.environ.update(injection.variables(job.spec, _PACKAGE, os.environ))


def leave_to_a_program(job: Job) -> Callable[[], None]:
    """The same for a process that it forks."""
    pid = os.getpid()
    return lambda: None if os.getpid() == pid else hand_back(job.spec)


def hand_back(spec: CellSpec) -> NoReturn:
    """From such a child, as it is about to train. The controller starts the cell again, as a program."""
    EventWriter(events_file(spec.logs, 0)).emit(events.Unsupported("It trains in another process.", is_delegated=True))
    os._exit(1)
