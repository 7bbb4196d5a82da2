"""The warm parents of a command: one for each environment, set of variables and rank."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from harness.controller.envs import cache

SHARED = "HARNESS_WARM_PARENTS"  # names a private folder, through which commands share their parents

Spawn = Callable[[socket.socket], "subprocess.Popen[bytes]"]


class Parents:
    def __init__(self) -> None:
        self._own: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}

    @contextlib.contextmanager
    def line_to(self, key: str, spawn: Spawn) -> Iterator[socket.socket]:
        """Good for one request."""
        if os.environ.get(SHARED):
            with _shared(Path(os.environ[SHARED], cache.key(key)), spawn) as line:
                yield line
            return
        # One that was killed gets a successor. One that failed by itself would only fail again.
        if key not in self._own or (self._own[key][0].poll() or 0) < 0:
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._own[key] = spawn(theirs), control
        yield self._own[key][1]

    def close(self) -> None:
        for process, control in self._own.values():
            control.close()
            process.kill()
            process.wait()


def _shared(path: Path, spawn: Spawn) -> socket.socket:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with FileLock(path.with_suffix(".lock")):
        if line.connect_ex(str(path)):
            path.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(str(path))
                listener.listen()
                spawn(listener)
            line.connect(str(path))
    return line
