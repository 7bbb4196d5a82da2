"""The gateway's process. Each job calls it once, and hands it the sockets at which the job's connections end."""

import contextlib
import json
import os
import resource
import selectors
import shutil
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from harness.controller.runner.confine.gateway import host
from harness.controller.runner.confine.gateway.certificates import Certificates
from harness.controller.runner.confine.gateway.connections import Connections
from harness.controller.runner.confine.gateway.downloads import Downloads
from harness.protocol.confinement import LONGEST_MESSAGE, Confinement

_POLL_SECONDS = 0.2
_DNS_SECONDS = 5.0


def main(listener: socket.socket, path: Path) -> None:
    """It ends once the controller has, and every job."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    certificates, downloads, is_orphan = Certificates(), Downloads(), threading.Event()
    jobs: list[threading.Thread] = []
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the terminal hears only why it could not start

    def take_job(line: socket.socket) -> None:
        confinement = Confinement(**json.loads(line.recv(LONGEST_MESSAGE)))
        pid, _, _ = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        with line:
            line.send(json.dumps(host.describe(certificates.authority)).encode())
            sockets = []
            while descriptors := socket.recv_fds(line, 1, 1)[1]:
                sockets.append(socket.socket(fileno=descriptors[0]))

        def is_running() -> bool:
            return Path(confinement.work).exists() and (not is_orphan.is_set() or Path(f"/proc/{pid}").exists())

        _serve(sockets, Connections(confinement, certificates, downloads), is_running)

    def take_calls() -> None:
        while True:
            jobs.append(_aside(take_job, listener.accept()[0]))

    _aside(take_calls)
    sys.stdin.read()
    is_orphan.set()
    shutil.rmtree(path.parent, ignore_errors=True)
    for job in jobs:
        job.join()


def _serve(sockets: list[socket.socket], connections: Connections, is_running: Callable[[], bool]) -> None:
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as opened:
        for each in sockets:
            selector.register(opened.enter_context(each), selectors.EVENT_READ, each)
        while is_running():
            for key, _ in selector.select(_POLL_SECONDS):
                with contextlib.suppress(OSError):
                    if key.data.type == socket.SOCK_DGRAM:
                        _aside(_look_up, key.data, *key.data.recvfrom(LONGEST_MESSAGE))
                    else:
                        _aside(connections.take, key.data.accept()[0])


def _aside(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _look_up(own: socket.socket, question: bytes, asker: tuple[str, int]) -> None:
    """Asks the name server that has the same address in the real network."""
    with socket.socket(own.family, socket.SOCK_DGRAM) as real:
        real.settimeout(_DNS_SECONDS)
        try:
            real.connect(own.getsockname())
            real.send(question)
            answer = real.recv(LONGEST_MESSAGE)
        except OSError:  # SERVFAIL, so that a job with no network need not wait to learn that
            answer = question[:2] + b"\x81\x82" + question[4:]
        own.sendto(answer, asker)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
