"""Starts a cell's keeper, forked from a warm parent or in a new interpreter, and waits for it."""

import contextlib
import os
import select
import socket
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.envs.environment import Environment
from harness.envs.images.access import Access
from harness.worker import keeper
from harness.worker.order import Order, launcher_log

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Start:
    order: Order
    environment: Environment
    variables: dict[str, str]
    access: Access


class Launcher:
    """Owns every process of a run. Any thread may call `launch`."""

    def __init__(self, script: Path) -> None:
        self._script = script
        self._parents: dict[object, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self._lock = threading.Lock()
        self.stopping = threading.Event()

    def launch(self, start: Start, warm: bool, poll: Callable[[], None]) -> tuple[str, bool]:
        """Returns how the cell was started, and whether its keeper saw it to the end."""
        if warm:
            said = self._fork(start, poll)
            if said or self.stopping.is_set():
                return "warm", keeper.DONE in said
            # The parent died first. A cold start does without it, or shows in the cell's own log why nothing can start.
        ours, theirs = socket.socketpair()
        with theirs, launcher_log(start.order.logs, start.order.node).open("ab") as log:
            line = theirs.fileno()
            process = self._start(start, ["cold", str(start.order.path)], (line, line, log.fileno()))
        said = self._wait(ours, poll)
        process.wait()
        return "cold", keeper.DONE in said

    def close(self) -> None:
        """End the warm parents, and have the keepers end their cells."""
        self.stopping.set()
        with self._lock:
            for process, control in self._parents.values():
                control.close()
                process.kill()
                process.wait()

    def _fork(self, start: Start, poll: Callable[[], None]) -> bytes:
        ours, theirs = socket.socketpair()
        with theirs, self._lock, contextlib.suppress(OSError):  # a dead parent shows as a lifeline that closes unused
            if not self.stopping.is_set():
                socket.send_fds(self._parent(start), [os.fsencode(start.order.path)], [theirs.fileno()])
        return self._wait(ours, poll)

    def _parent(self, start: Start) -> socket.socket:
        key = (start.environment, frozenset(start.variables.items()))
        # One that was killed gets a successor. One that failed by itself would only fail again.
        if key not in self._parents or (self._parents[key][0].poll() or 0) < 0:
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                streams = (theirs.fileno(), subprocess.DEVNULL, subprocess.DEVNULL)
                self._parents[key] = self._start(start, ["warm", *start.environment.preload], streams), control
        return self._parents[key][1]

    def _start(self, start: Start, arguments: list[str], streams: tuple[int, int, int]) -> "subprocess.Popen[bytes]":
        command = start.environment.command([str(self._script), *arguments], start.variables, start.access, Path.cwd())
        stdin, stdout, stderr = streams
        # In a session of its own, so that Ctrl-C reaches only the controller, which then ends things in order.
        return subprocess.Popen(
            command, env=start.variables, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )

    def _wait(self, lifeline: socket.socket, poll: Callable[[], None]) -> bytes:
        said = b""
        with lifeline, contextlib.suppress(ConnectionError):
            while True:
                if self.stopping.is_set():
                    lifeline.shutdown(socket.SHUT_WR)
                if select.select([lifeline], [], [], _POLL_SECONDS)[0]:
                    if not (more := lifeline.recv(8)):
                        break
                    said += more
                poll()
        poll()
        return said
