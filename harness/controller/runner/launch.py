"""Starts a cell's keeper, forked from a warm parent or in a new interpreter, and waits for it."""

import contextlib
import json
import select
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.controller.envs.environment import Environment
from harness.controller.envs.images.access import Access
from harness.controller.runner import folders, memory
from harness.controller.runner.confine.gateway.process import Gateway
from harness.controller.runner.gpus import Gpus
from harness.controller.runner.parents import Parents
from harness.protocol.spec import CellSpec, launcher_log
from harness.runtime.process.supervise import keeper
from harness.runtime.process.supervise.warm import Request

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Start:
    spec: CellSpec
    environment: Environment
    variables: dict[str, str]
    access: Access

    def within(self, spec: CellSpec) -> "Start":
        """With the spec's confinement, if it has one, and what that needs of an image."""
        if not (confinement := spec.confinement):
            return self
        read = [Path(confinement.gateway).parent] if confinement.gateway else []
        write = [Path(confinement.work).parent, *map(Path, confinement.writable)]
        return replace(self, spec=spec, access=self.access | Access(tuple(read), tuple(write), is_confined=True))


class Launcher:
    """Owns every process of a run. Any thread may call `launch`."""

    def __init__(self, script: Path) -> None:
        self._script = script
        self._parents = Parents()
        self._lock = threading.Lock()
        self.stopping = threading.Event()
        self.gpus = Gpus()
        self.many_ranks = threading.Lock()  # such cells take turns, so that each has the memory
        self.gateway = Gateway()

    def launch(self, start: Start, warm: bool, poll: Callable[[], bool]) -> tuple[str, bool]:
        """Returns how the cell was started, and whether its keeper saw it to the end. A true `poll` ends it."""
        if warm:
            said = self._wait([self._fork(start, rank) for rank in range(start.spec.processes)], poll)
            if all(said) or self.stopping.is_set() or poll():
                return "warm", all(keeper.DONE in each for each in said)
            # A parent died first. A cold start does without it, or shows in the cell's own log why nothing can start.
            for path in start.spec.logs.glob("rank*"):
                path.unlink()
            folders.empty(start.spec.scratch)
        ours, theirs = socket.socketpair()
        with memory.limited(start.spec.limits.memory_mb) as prefix:
            with theirs, launcher_log(start.spec.logs, start.spec.node).open("ab") as log:
                streams = (theirs.fileno(), theirs.fileno(), log.fileno())
                process = self._start(start, start.variables, ["cold", str(start.spec.path)], streams, prefix)
            (words,) = self._wait([ours], poll)
            process.wait()
        return "cold", keeper.DONE in words

    def close(self) -> None:
        """End the warm parents, and have the keepers end their cells."""
        self.stopping.set()
        with self._lock:
            self._parents.close()
        self.gateway.close()

    def _fork(self, start: Start, rank: int) -> socket.socket:
        """Returns the lifeline of the process that starts this rank."""
        variables = start.variables | ({"PYTHONHASHSEED": str(rank)} if start.spec.hash_seed_by_rank else {})

        def spawn(control: socket.socket) -> "subprocess.Popen[bytes]":
            streams = (control.fileno(), subprocess.DEVNULL, subprocess.DEVNULL)
            return self._start(start, variables, ["warm", *start.environment.preload], streams)

        key = repr((self._script, start.environment, sorted(variables.items())))
        request = json.dumps(Request(str(start.spec.path), rank, str(Path.cwd()))).encode()
        ours, theirs = socket.socketpair()
        with theirs, self._lock, contextlib.suppress(OSError):  # a dead parent shows as a lifeline that closes unused
            if not self.stopping.is_set():
                with self._parents.line_to(key, spawn) as line:
                    socket.send_fds(line, [request], [theirs.fileno()])
        return ours

    def _start(
        self,
        start: Start,
        variables: dict[str, str],
        arguments: list[str],
        streams: tuple[int, int, int],
        prefix: Sequence[str] = (),
    ) -> "subprocess.Popen[bytes]":
        command = start.environment.command([str(self._script), *arguments], variables, start.access, Path.cwd())
        stdin, stdout, stderr = streams
        # In a session of its own, so that Ctrl-C reaches only the controller, which then ends things in order.
        return subprocess.Popen(
            [*prefix, *command], env=variables, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )

    def _wait(self, lifelines: list[socket.socket], poll: Callable[[], bool]) -> list[bytes]:
        """What came over each. The first is the keeper's: when it ends, or another breaks, the rest are hung up."""
        said = dict.fromkeys(lifelines, b"")
        remaining, is_over = list(lifelines), False
        while remaining:
            for lifeline in remaining if is_over or self.stopping.is_set() else ():
                with contextlib.suppress(OSError):
                    lifeline.shutdown(socket.SHUT_WR)
            for lifeline in select.select(remaining, [], [], _POLL_SECONDS)[0]:
                more = b""
                with contextlib.suppress(ConnectionError):
                    more = lifeline.recv(8)
                said[lifeline] += more
                if not more:
                    is_over |= lifeline is lifelines[0] or keeper.DONE not in said[lifeline]
                    remaining.remove(lifeline)
                    lifeline.close()
            is_over |= poll()
        return list(said.values())
