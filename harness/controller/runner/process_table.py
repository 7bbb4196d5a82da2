"""What the watcher asks about other processes, on Linux and on macOS. One that has ended gives an empty answer."""

import contextlib
import subprocess
import sys

import psutil

from harness.runtime.process.supervise import processes

_GONE = (psutil.Error, OSError)


def is_running(pid: int) -> bool:
    with contextlib.suppress(*_GONE):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def descendants(of: int) -> set[int]:
    with contextlib.suppress(*_GONE):
        return {each.pid for each in psutil.Process(of).children(recursive=True)}
    return set()


def command_line(pid: int) -> list[str]:
    with contextlib.suppress(*_GONE):
        return psutil.Process(pid).cmdline()
    return []


def mapped_files(pid: int) -> bytes:
    """psutil has no `memory_maps` for macOS. Linux's reads `smaps`, which stalls a large job while it is counted."""
    if sys.platform == "linux":
        return processes.mapped_files(pid)
    with contextlib.suppress(OSError):
        return subprocess.run(["/usr/sbin/lsof", "-bnPw", "-Fn", f"-p{pid}"], capture_output=True).stdout
    return b""


def with_variable(name: str, value: str) -> set[int]:
    """The user's processes that were started with it, whoever their parent is by now."""
    found = set()
    with contextlib.suppress(*_GONE):
        user = psutil.Process().uids().effective
        for each in psutil.process_iter():
            with contextlib.suppress(*_GONE):
                if each.uids().effective == user and each.environ().get(name) == value:
                    found.add(each.pid)
    return found
