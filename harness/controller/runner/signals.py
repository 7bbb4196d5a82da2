"""Passes each signal on to a command that shares our process group, unless the command has had it too."""

import os
import signal
import subprocess
import sys
import time
from types import TracebackType

# All that others send to end or to warn a job: every signal but those of job control, and those for our own faults.
_PASSED_ON = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGWINCH),
    *(signal.SIGCHLD, signal.SIGPIPE, signal.SIGIO, signal.SIGXFSZ),
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS),
}
_SECONDS_TO_REACH_ALL = 0.05
# For each number that it reads, it takes that signal if it is pending, and says whether it was.
_IDLE_CHILD = """import os, signal
while asked := os.read(0, 1):
    os.write(1, b"y" if asked[0] in signal.sigpending() and signal.sigwait(asked) else b"n")
"""


class Relay:
    """A terminal or a scheduler signals the whole group, and a second Ctrl-C would cut the job's last save short.

    Nothing says how a signal was addressed. So an idle child stands by with those signals blocked: one that is pending
    there went to the group.
    """

    def __enter__(self) -> "Relay":
        self._usual = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        # Not by the environment's path, with which `pkill -f harness` would reach the child too.
        words = [os.path.realpath(sys.executable), "-I", "-S", "-c", _IDLE_CHILD]
        self._child = subprocess.Popen(
            words, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        return self

    def __exit__(self, _kind: type | None, _error: BaseException | None, _trace: TracebackType | None) -> None:
        self._child.kill()
        self._child.communicate()
        while _take_pending():
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self._usual)

    def in_command(self) -> None:
        """Between its fork and its start."""
        signal.pthread_sigmask(signal.SIG_SETMASK, self._usual)

    def wait(self, command: "subprocess.Popen[bytes]", seconds: float) -> None:
        arrived = _take_pending()
        time.sleep(_SECONDS_TO_REACH_ALL if arrived else seconds)
        if arrived and not self._went_to_group(arrived):
            command.send_signal(arrived)

    def _went_to_group(self, number: int) -> bool:
        assert self._child.stdin and self._child.stdout
        try:
            self._child.stdin.write(bytes([number]))
        except BrokenPipeError:  # somebody has killed the child
            return False
        return self._child.stdout.read(1) == b"y"


def _take_pending() -> int | None:
    """macOS has no `sigtimedwait`."""
    pending = signal.sigpending() & _PASSED_ON
    return signal.sigwait(pending) if pending else None
