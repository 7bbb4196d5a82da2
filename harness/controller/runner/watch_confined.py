"""Starts the job of `harness watch` under a step limit, where it is confined."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.controller.config.plan import Task
from harness.controller.envs import machine
from harness.controller.runner import own_files
from harness.controller.runner.confine import policy
from harness.controller.runner.confine.fence import Fence
from harness.controller.runner.confine.gateway.process import Gateway
from harness.controller.runner.signals import Relay
from harness.errors import BuildError, InputError, Unsupported
from harness.protocol.spec import CellSpec
from harness.runtime.process.confine.enter import enter

# Gives the variables under which a command's Pythons attach themselves.
Attaching = Callable[[CellSpec, list[str], dict[str, str]], dict[str, str]]


def require_means(task: Task) -> None:
    if sys.platform != "linux":
        raise BuildError("A step limit needs Linux, which keeps a job that is cut short from your files.")
    policy.require_means([task])


def fenced(task: Task, spec: CellSpec, held: contextlib.ExitStack) -> Fence:
    held.callback(own_files.hide_secrets, Path(spec.out, "files"))
    gateway = held.enter_context(contextlib.closing(Gateway()))
    return held.enter_context(contextlib.closing(Fence(task, spec, gateway)))


def start(
    spec: CellSpec, words: list[str], variables: dict[str, str], relay: Relay, attaching: Attaching
) -> "subprocess.Popen[bytes]":
    """The forked process starts the command itself, since its variables are known only in the confinement."""
    machine.nvidia_driver()  # which makes the GPUs' device files, if nothing has yet
    with tempfile.TemporaryFile() as complaint:

        def in_fork() -> None:
            try:
                os.environ.update(variables)
                inside = attaching(enter(spec, 0), words, dict(os.environ))
                relay.in_command()
                os.execvpe(words[0], words, inside)
            except (OSError, Unsupported) as error:
                os.write(complaint.fileno(), os.fsencode(getattr(error, "strerror", None) or str(error)))
                raise

        try:
            return subprocess.Popen(words, close_fds=False, preexec_fn=in_fork)
        except subprocess.SubprocessError:
            complaint.seek(0)
            raise InputError(f"{words[0]} cannot be started: {os.fsdecode(complaint.read()).rstrip('.')}.") from None
