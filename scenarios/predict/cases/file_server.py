"""Puts the cache on a filesystem whose rename is not atomic to other processes, and which can be slow to rename.

It is bindfs, as it comes. A chmod that looks a name up during a rename over it finds the old file, waits for the
rename, and is then told that the file is gone. strace makes the server pause in that rename until the chmod waits.

The mount is in a namespace whose only member is bindfs, and the ranks reach it through /proc. So it ends with bindfs,
which ends with the main rank, however that ends.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, Callable

from harness.job import Job, Unsupported
from harness.job.torch import wait_for_ranks

_PACKAGES = {"bindfs": "bindfs", "strace": "strace", "unshare": "util-linux", "setpriv": "util-linux"}
_DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")
_LONGEST_PAUSE_SECONDS = 120


def apply(script: Any) -> None:
    store_conversations = script.store_conversations

    def store_on_server(job: Job, folder: Path) -> Any:
        scratch = job.scratch.resolve()
        if job.is_main:
            (scratch / "server.pid").write_text(str(_start(scratch)))
        wait_for_ranks()
        server = int((scratch / "server.pid").read_text())
        script.hold_rename = functools.partial(_hold_rename, server, scratch)
        return store_conversations(job, _mount(server, scratch) / folder.name)

    script.store_conversations = store_on_server


def _mount(server: int, scratch: Path) -> Path:
    return Path(f"/proc/{server}/root{scratch}/mount")


def _start(scratch: Path) -> int:
    if missing := [tool for tool in _PACKAGES if not shutil.which(tool)]:
        packages = " ".join(dict.fromkeys(_PACKAGES[tool] for tool in missing))
        raise Unsupported(f"The race needs {' and '.join(missing)} on the PATH. On Debian: apt-get install {packages}.")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise Unsupported("The race needs a FUSE mount, but /dev/fuse is missing or closed to this user.")
    for name in ("disk", "mount"):
        (scratch / name).mkdir()
    namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    # With one thread, the server would answer nothing else during the pause.
    bindfs = ["bindfs", "-f", "--multithreaded", "--no-allow-other", "disk", "mount"]
    log = scratch / "server.log"
    with log.open("wb") as file:
        server = subprocess.Popen([*namespace, *_DIE_WITH_PARENT, *bindfs], cwd=scratch, stdout=file, stderr=file)
    atexit.register(server.wait)
    atexit.register(server.kill)
    (scratch / "disk" / "ready").touch()
    _wait_until(lambda: server.poll() is not None or os.access(_mount(server.pid, scratch) / "ready", os.F_OK))
    if server.poll() is not None:
        raise Unsupported(f"The race needs a FUSE mount in a namespace of its own, and this machine says: {_said(log)}")
    if _renames_atomically(server.pid, scratch):
        raise Unsupported("The race needs a rename that is not atomic, but with this bindfs and kernel it is.")
    return server.pid


def _renames_atomically(server: int, scratch: Path) -> bool:
    """Tried on a spare file. Where it is, a pass would say nothing about the job."""
    old, new = (_mount(server, scratch) / name for name in ("old", "new"))
    old.touch()
    new.touch()
    held, passed = scratch / "trial-held", scratch / "trial-passed"
    _hold_rename(server, scratch, new, held, os.getpid(), passed)
    renaming = threading.Thread(target=new.rename, args=(old,))
    renaming.start()
    _wait_until(lambda: held.exists() or not renaming.is_alive())
    try:
        old.chmod(0o600)
    except FileNotFoundError:
        return False
    finally:
        passed.touch()
        renaming.join()
    return True


def _hold_rename(server: int, scratch: Path, source: Path, held: Path, caller: int, passed: Path) -> None:
    """Pause the rename of `source`, and touch `held`. Go on once `caller` waits for it, or `passed` exists."""
    renames = "/^rename"
    log = held.with_suffix(".strace")
    with log.open("wb") as file:
        tracer = subprocess.Popen(
            [
                *(*_DIE_WITH_PARENT, "strace", "-f", "-p", str(server), "-e", f"trace={renames}"),
                *("-P", str(source.relative_to(_mount(server, scratch)))),
                *("-e", f"inject={renames}:delay_enter={_LONGEST_PAUSE_SECONDS * 10**6}"),
            ],
            cwd=scratch,
            stderr=file,
        )
    _wait_until(lambda: tracer.poll() is not None or " attached" in _said(log))
    if tracer.poll() is not None:
        raise Unsupported(f"The race needs strace to pause bindfs, and this machine says: {_said(log)}")

    def release() -> None:
        _wait_until(lambda: "rename" in _said(log) or passed.exists())
        held.touch()
        _wait_until(lambda: _waits_in_chmod(caller) or passed.exists())
        tracer.kill()  # the kernel lets the server go on
        tracer.wait()

    threading.Thread(target=release, daemon=True).start()


def _waits_in_chmod(pid: int) -> bool:
    with contextlib.suppress(OSError):
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        place = Path(f"/proc/{pid}/wchan").read_text()
        # A kernel without symbols says 0, and older ones name the lock in place of its caller.
        return state == "D" and (place == "0" or "chmod" in place or "rwsem" in place)
    return False


def _said(log: Path) -> str:
    return " ".join(log.read_text(errors="replace").split())


def _wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.01)
