"""Runs the user's real job, with its own terminal, folder and environment, and returns its exit status.

This process only waits and passes signals on. All else is the work of the watcher, which is forked beside the job.
Either may die, and the job goes on.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import paths
from harness.config.plan import Task
from harness.errors import InputError, in_words
from harness.protocol import command, gaps, secrets
from harness.protocol.spec import CellSpec, log_file
from harness.runner import folders, watch_folders
from harness.runner.signals import Relay
from harness.runner.watcher import Audience, Ending, Watcher
from harness.supervise import injection

_POLL_SECONDS = 0.05


def watch(task: Task, out: Path | None, audience: Audience) -> int:
    words = shlex.split(secrets.revealed(task.config["script"]["command"], command.KEY))
    variables = {**os.environ, **secrets.revealed(task.config["env"])}
    with contextlib.ExitStack() as held:
        relay = held.enter_context(Relay())
        is_cut_short = bool(task.config["train"]["max_steps"])
        try:
            folder = held.enter_context(watch_folders.claim(out)) if is_cut_short else watch_folders.private()
            spec = spec_of(task, folder)
            held.callback(_tidy, spec, is_cut_short)
            held.enter_context(folders.laid_out(spec))
            log_file(spec.logs, 0).touch()
            variables |= injection.variables(spec, paths.PACKAGE, variables, command.parse(words).kind == "program")
        except Exception as error:
            if is_cut_short:
                raise
            gaps.say(f"not watched: the whole job, since preparing for it failed with {in_words(error)}.")
            return _as_a_shell_would(_wait(_start(words, variables, relay), relay, lambda: None))
        job = _start(words, variables, relay)
        watcher = _Beside(Watcher(task, spec, job.pid, audience, out, is_in_place=is_cut_short))
        status = _wait(job, relay, watcher.look)
        ending = watcher.finish(status)
    if ending == Ending.HANG:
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


def _tidy(spec: CellSpec, is_in_place: bool) -> None:
    """A working folder stays if the results could go nowhere else."""
    if not is_in_place and not Path(spec.out, "results.json").exists():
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


class _Beside:
    """The watcher's process. It inherits our blocked signals, so those that go to the job's group pass it by."""

    def __init__(self, watcher: Watcher) -> None:
        self._pid, self._ending = 0, Ending.FAILED
        try:
            theirs, self._pipe = os.pipe()
            self._pid = os.fork()
        except OSError as error:
            gaps.say(f"not watched: the whole job, since starting the watcher failed with {in_words(error)}.")
            return
        if self._pid == 0:
            os.close(self._pipe)
            watcher.run(theirs)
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
