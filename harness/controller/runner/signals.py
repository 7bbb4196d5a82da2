"""Passes each signal on to a command that shares our process group, unless the command has had it too."""

import signal
import subprocess
import time
from pathlib import Path
from types import TracebackType

# All that others send to end or to warn a job.
_PASSED_ON = {
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGABRT, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU, signal.SIGPWR, signal.SIGURG),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_SECONDS_TO_REACH_ALL = 0.05


class Relay:
    """A terminal or a scheduler signals the whole group, and a second Ctrl-C would cut the job's last save short.

    Nothing says how a signal was addressed. So an idle child stands by with those signals blocked: one that is pending
    there went to the group.
    """

    def __enter__(self) -> "Relay":
        self._usual = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        self._witness = _idle_child()
        return self

    def __exit__(self, _kind: type | None, _error: BaseException | None, _trace: TracebackType | None) -> None:
        self._witness.kill()
        self._witness.communicate()
        while signal.sigtimedwait(_PASSED_ON, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self._usual)

    def in_command(self) -> None:
        """Between its fork and its start."""
        signal.pthread_sigmask(signal.SIG_SETMASK, self._usual)

    def wait(self, command: "subprocess.Popen[bytes]", seconds: float) -> None:
        if arrived := signal.sigtimedwait(_PASSED_ON, seconds):
            time.sleep(_SECONDS_TO_REACH_ALL)
            if self._went_to_group(arrived.si_signo):
                self._witness.kill()  # the watcher holds its pipe too
                self._witness.communicate()
                self._witness = _idle_child()
            else:
                command.send_signal(arrived.si_signo)

    def _went_to_group(self, number: int) -> bool:
        status = Path(f"/proc/{self._witness.pid}/status").read_text()
        return bool(int(status.partition("ShdPnd:")[2].split()[0], 16) >> number - 1 & 1)


def _idle_child() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
