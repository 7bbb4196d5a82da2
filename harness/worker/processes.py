"""Linux's means of leaving no process behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    """Descendants whose parent ends become our children, even those that left our process group, as torchrun's do."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    """Each child that we end leaves its own to us, so this goes on until there is none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in _children():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def signal_running_thread(pid: int, number: int) -> None:
    """Linux prefers the thread whose id it is given. One that ran on would change its stack while that is dumped."""
    with contextlib.suppress(OSError):  # it ended meanwhile
        running = (task for task in Path(f"/proc/{pid}/task").iterdir() if _status(task)[:1] == [b"R"])
        os.kill(next((int(task.name) for task in running), pid), number)


def _status(entry: Path) -> list[bytes]:
    """The fields after the name: the state, the parent, and so on. Empty if the process has ended."""
    try:
        return (entry / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _children() -> list[int]:
    pids = (entry for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [int(entry.name) for entry in pids if _status(entry)[1:2] == [b"%d" % os.getpid()]]
