"""Linux's means of leaving no process behind. As a script, it runs its arguments under `fork_under_guard`."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def die_with_parent(of: int = signal.SIGKILL) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(of), 0, 0, 0)


def adopt_orphans() -> None:
    """Descendants whose parent ends become our children, even those that left our process group, as torchrun's do."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    """Each child that we end leaves its own to us, so this goes on until there is none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in [pid for pid, parent in _parents().items() if parent == os.getpid()]:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def fork_under_guard() -> None:
    """Returns in a child. The caller stays behind, and ends what the child leaves, however the child ends."""
    adopt_orphans()
    awaited = {signal.SIGCHLD, signal.SIGTERM}
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.fork()
    if child == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        return
    failed = True
    try:
        while signal.sigwait(awaited) == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                failed = status != 0
                break
    finally:
        end_descendants()
        os._exit(int(failed))


def signal_running_thread(pid: int, number: int) -> None:
    """Linux prefers the thread whose id it is given. One that ran on would change its stack while that is dumped."""
    caught = _read(f"{pid}/status").partition(b"SigCgt:")[2].split()
    if caught and not int(caught[0], 16) >> number - 1 & 1:  # it has become another program, which this would kill
        return
    with contextlib.suppress(OSError):  # it ended meanwhile
        running = (task for task in Path(f"/proc/{pid}/task").glob("*") if _status(task)[:1] == [b"R"])
        os.kill(next((int(task.name) for task in running), pid), number)


def descendants(of: int) -> set[int]:
    parents, found = _parents(), {of}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {of}


def command_line(pid: int) -> list[str]:
    return os.fsdecode(_read(f"{pid}/cmdline")).split("\0")[:-1]


def mapped_files(pid: int) -> bytes:
    return _read(f"{pid}/maps")


def _parents() -> dict[int, int]:
    return {int(entry.name): int(fields[1]) for entry in Path("/proc").glob("[0-9]*") if (fields := _status(entry))}


def _status(entry: Path) -> list[bytes]:
    """The fields after the name: the state, the parent, and so on."""
    return _read(entry / "stat").rpartition(b")")[2].split()


def _read(name: str | Path) -> bytes:
    try:
        return Path("/proc", name).read_bytes()
    except OSError:  # the process has ended
        return b""


if __name__ == "__main__":
    fork_under_guard()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which a program would inherit
    os.execvp(sys.argv[1], sys.argv[1:])
