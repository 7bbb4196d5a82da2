"""Starts a command's gateway when a job first needs it. As a process, it can outlive the watcher of a job."""

import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness import paths
from harness.runtime.process.confine.folders import short_path


class Gateway:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Path] | None = None

    def socket(self) -> str:
        """Its path. It takes calls at once, while the gateway is still starting."""
        with self._lock:
            if self._running and self._running[0].poll() is not None:
                shutil.rmtree(self._running[1].parent, ignore_errors=True)
                self._running = None
            self._running = self._running or _start()
            return str(self._running[1])

    def close(self) -> None:
        with self._lock:
            if self._running:
                with self._running[0] as process:
                    process.kill()
                shutil.rmtree(self._running[1].parent, ignore_errors=True)


def _start() -> tuple["subprocess.Popen[bytes]", Path]:
    path = Path(tempfile.mkdtemp(prefix="harness-gateway-"), "socket").resolve()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(short_path(str(path)))
        listener.listen(socket.SOMAXCONN)
        command = [
            sys.executable,
            "-m",
            "harness.controller.runner.confine.gateway.main",
            str(listener.fileno()),
            str(path),
        ]
        process = subprocess.Popen(
            command,
            cwd=paths.PACKAGE.parent,
            stdin=subprocess.PIPE,  # which closes however the controller ends
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    return process, path
