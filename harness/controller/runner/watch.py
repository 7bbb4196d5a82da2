"""Runs the user's real job, with its own terminal, folder and environment, and returns its exit status.

This process only waits and passes signals on. All else is the work of the watcher, which is forked beside the job.
Either may die, and the job goes on.
"""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import platformdirs

from harness import paths
from harness.controller.config.plan import Task
from harness.controller.runner import folders, watch_folders
from harness.controller.runner.signals import Relay
from harness.controller.runner.watch_types import Audience, Ending
from harness.errors import InputError, in_words
from harness.protocol import command, gaps, secrets
from harness.protocol.spec import CellSpec, log_file
from harness.runtime.process.supervise import injection, stand_ins

if TYPE_CHECKING:
    from harness.controller.runner.watcher import Watcher

_POLL_SECONDS = 0.05


def watch(task: Task, out: Path | None, audience: Audience) -> int:
    words = shlex.split(secrets.revealed(task.config["script"]["command"], command.KEY))
    variables = {**os.environ, **secrets.revealed(task.config["env"])}
    with contextlib.ExitStack() as held:
        relay = held.enter_context(Relay())
        if task.config["train"]["max_steps"]:
            from harness.controller.runner import watch_confined

            watch_confined.require_means(task)
            fence = watch_confined.fenced(task, spec_of(task, held.enter_context(watch_folders.claim(out))), held)
            spec = fence.spec
            _lay_out(spec, held)
            audience.announce(Path(spec.out, "files"))
            job = watch_confined.start(spec, words, variables, relay, _attaching)
        else:
            try:
                spec, fence = spec_of(task, watch_folders.private()), None
                held.callback(_tidy, spec)
                _lay_out(spec, held)
                variables = _attaching(spec, words, variables)
            except Exception as error:
                gaps.say(f"not watched: the whole job, since preparing for it failed with {in_words(error)}.")
                return _as_a_shell_would(_wait(_start(words, variables, relay), relay, lambda: None))
            job = _start(words, variables, relay)

        def make_watcher() -> "Watcher":
            from harness.controller.runner.watcher import (
                Watcher,  # half of our imports, for which the job need not wait
            )

            return Watcher(task, spec, job.pid, audience, out, fence)

        watcher = _Beside(make_watcher)
        status = _wait(job, relay, watcher.look)
        ending = watcher.finish(status)
    _pass_on_interrupt(status)
    if ending == Ending.ENDED:
        return 1
    return _as_a_shell_would(status) or int(ending == Ending.FAULT)


def spec_of(task: Task, folder: Path) -> CellSpec:
    return CellSpec(
        cell={"scenario": task.cell.scenario, **task.cell.axes},
        config=task.config,
        out=str(folder),
        scenario_folder=str(task.scenario.folder),
        patches=[],
        framework="torch",
        device="cpu",
        ranks=1,
        processes=1,
        micro_batch_size=None,
        deepspeed=None,
        is_watch=True,
    )


def _lay_out(spec: CellSpec, held: contextlib.ExitStack) -> None:
    held.enter_context(folders.laid_out(spec))
    log_file(spec.logs, 0).touch()


def _attaching(spec: CellSpec, words: list[str], variables: dict[str, str]) -> dict[str, str]:
    variables = variables | injection.variables(spec, paths.PACKAGE, variables)
    if command.parse(words).kind == "program" and stand_ins.are_needed(words) and stand_ins.are_harmless(words):
        with contextlib.suppress(OSError):  # a Python that then goes unwatched is named
            parent = spec.scratch if spec.confinement else platformdirs.user_state_path("training-harness")
            variables["PATH"] = stand_ins.on_path(parent, variables.get("PATH", os.defpath))
    return variables


def _tidy(spec: CellSpec) -> None:
    """A working folder stays if the results could go nowhere else."""
    if not Path(spec.out, "results.json").exists():
        shutil.rmtree(spec.out, ignore_errors=True)


def _start(words: list[str], variables: dict[str, str], relay: Relay) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(words, env=variables, close_fds=False, preexec_fn=relay.in_command)
    except OSError as error:
        raise InputError(f"{words[0]} cannot be started: {error.strerror}.") from None


def _wait(job: "subprocess.Popen[bytes]", relay: Relay, meanwhile: Callable[[], None]) -> int:
    while (status := job.poll()) is None:
        with contextlib.suppress(OSError):
            relay.wait(job, _POLL_SECONDS)
        meanwhile()
    return status


def _as_a_shell_would(status: int) -> int:
    return 128 - status if status < 0 else status


def _pass_on_interrupt(status: int) -> None:
    """A shell leaves its loop only if the command has died of Ctrl-C."""
    if status == -signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


class _Beside:
    """The watcher's process. It inherits our blocked signals, so those that go to the job's group pass it by."""

    def __init__(self, make: Callable[[], "Watcher"]) -> None:
        self._pid, self._ending = 0, Ending.FAILED
        try:
            theirs, self._pipe = os.pipe()
            self._pid = os.fork()
        except OSError as error:
            gaps.say(f"not watched: the whole job, since starting the watcher failed with {in_words(error)}.")
            return
        if self._pid == 0:
            os.close(self._pipe)
            _be_the_watcher(make, theirs)
        os.close(theirs)

    def look(self, options: int = os.WNOHANG) -> None:
        if not self._pid or not (found := os.waitpid(self._pid, options))[0]:
            return
        self._pid, status = 0, os.waitstatus_to_exitcode(found[1])
        if status in set(Ending):
            self._ending = Ending(status)
        else:
            gaps.say("not watched: the rest of the job, since the watcher was killed. The job goes on, with no report.")

    def finish(self, status: int) -> Ending:
        if self._pid:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, b"%d" % status)
        self.look(options=0)
        return self._ending


def _be_the_watcher(make: Callable[[], "Watcher"], pipe: int) -> NoReturn:
    watcher = None
    try:
        watcher = make()
        watcher.run(pipe)
    except Exception as error:
        gaps.say(f"not watched: the rest of the job, since the watcher failed with {in_words(error)}.")
    finally:
        os._exit(watcher.ending if watcher else Ending.FAILED)
