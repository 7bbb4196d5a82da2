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
            for pid in _children():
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
    with contextlib.suppress(OSError):  # it ended meanwhile
        caught = Path(f"/proc/{pid}/status").read_bytes().partition(b"SigCgt:")[2].split()[0]
        if not int(caught, 16) >> number - 1 & 1:  # it has become another program, which this would kill
            return
        running = (task for task in Path(f"/proc/{pid}/task").iterdir() if _status(task)[:1] == [b"R"])
        os.kill(next((int(task.name) for task in running), pid), number)


def _status(entry: Path) -> list[bytes]:
    """The fields after the name: the state, the parent, and so on. Empty if the process has ended."""
    try:
        return (entry / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def is_running(pid: int) -> bool:
    return _status(Path(f"/proc/{pid}"))[:1] not in ([], [b"Z"])


def descendants(of: int) -> set[int]:
    parents = {int(entry.name): _status(entry)[1:2] for entry in Path("/proc").iterdir() if entry.name.isdigit()}
    found = {of}
    while more := {pid for pid, parent in parents.items() if parent and int(parent[0]) in found} - found:
        found |= more
    return found - {of}


def with_variable(name: str, value: str) -> set[int]:
    """Those that were started with it, whoever their parent is by now."""
    wanted, found = os.fsencode(f"{name}={value}"), set()
    for entry in (each for each in Path("/proc").iterdir() if each.name.isdigit()):
        with contextlib.suppress(OSError):
            if entry.stat().st_uid == os.geteuid() and wanted in (entry / "environ").read_bytes().split(b"\0"):
                found.add(int(entry.name))
    return found


def _children() -> list[int]:
    pids = (entry for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [int(entry.name) for entry in pids if _status(entry)[1:2] == [b"%d" % os.getpid()]]


if __name__ == "__main__":
    fork_under_guard()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which a program would inherit
    os.execvp(sys.argv[1], sys.argv[1:])
