"""The keeper: one process for each cell, which starts, watches and logs the ranks, and leaves nothing behind.

It is a process, not a thread of a rank, because a hung rank may hold the GIL. Its lifeline is a socket to the
controller. That closes however the controller ends, and then the keeper ends the cell.

`keep`, `assist` and `attend` fork. They return in a rank, with its number, so that the rank leaves through a normal
interpreter exit, where some crashes happen. In the process that called them they never return.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import subprocess
import time
import traceback
from pathlib import Path
from typing import Callable, NamedTuple, NoReturn

from harness.protocol import events, secrets
from harness.protocol.spec import CellSpec, events_file, launcher_log, log_file
from harness.protocol.stream import EventReader, EventWriter
from harness.runtime.process.supervise import logs, processes
from harness.runtime.process.supervise.logs import redirect_output as redirect_output
from harness.runtime.process.supervise.watchdog import Watchdog

STARTED, DONE = b"\x02", b"\x04"  # no text that a starting interpreter prints has these
# Schedulers and jobs have their own uses for SIGUSR1 and SIGUSR2. macOS has no real-time signals, and ignores SIGIO.
DUMP_SIGNAL = signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else signal.SIGIO
POLL_SECONDS = 0.03
# How long the other ranks may go on after one has failed. They are usually waiting for it.
GRACE_SECONDS = 5.0
DUMP_SECONDS = 0.5


class Lifeline(NamedTuple):
    """Two descriptors, since a container engine passes a socket on as two pipes."""

    incoming: int
    outgoing: int

    def close(self) -> None:
        for descriptor in set(self):
            os.close(descriptor)


def keep(spec: CellSpec, lifeline: Lifeline, launcher: list[str] | None = None) -> int:
    """Fork rank 0 or, given a launcher's command, leave every rank to that."""
    ranks = spec.own_ranks if launcher else [0]
    pipes = _begin(spec, lifeline, [launcher_log(spec.logs, spec.node), *(log_file(spec.logs, each) for each in ranks)])
    children: dict[int, int | None]
    if launcher:
        started = subprocess.Popen(
            launcher,
            env=secrets.kept_back(os.environ),
            stdout=pipes[0].inlet,
            stderr=subprocess.STDOUT,
            preexec_fn=processes.die_with_parent,
        )
        children = {started.pid: None}
    elif pid := _fork_rank(lifeline):
        children = {pid: 0}
    else:
        return 0
    assisted = set() if launcher else set(range(1, spec.processes))

    def watch() -> None:
        _watch(spec, lifeline, children, pipes, assisted)
        for rank in assisted:  # which outlive rank 0 by a moment
            EventWriter(events_file(spec.logs, rank)).emit(events.Ended())

    return _see_out(lifeline, pipes, watch)


def assist(spec: CellSpec, lifeline: Lifeline, rank: int) -> int:
    """Start, log and reap a further rank of a warm cell. It has a parent of its own, for a hash seed of its own."""
    pipes = _begin(spec, lifeline, [log_file(spec.logs, rank)])
    if not (pid := _fork_rank(lifeline)):
        return rank
    children: dict[int, int | None] = {pid: rank}

    def wait() -> None:
        while children and not _copy_output(lifeline, pipes):
            _reap(spec, children)

    return _see_out(lifeline, pipes, wait)


def attend(spec: CellSpec, rank: int) -> int:
    """Stand between a launcher and its rank. The launcher would report only that the rank failed, not how."""
    processes.die_with_parent()
    pid = os.fork()
    if pid == 0:
        processes.die_with_parent()
        return rank
    _, status, usage = os.wait4(pid, 0)
    _record_exit(spec, rank, status, usage)
    os._exit(int(status != 0))


def _begin(spec: CellSpec, lifeline: Lifeline, paths: list[Path]) -> list[logs.Log]:
    redirect_output(launcher_log(spec.logs, spec.node))
    processes.fork_under_guard()  # in case this process itself is killed
    processes.adopt_orphans()
    os.write(lifeline.outgoing, STARTED)
    return logs.open_all(paths)


def _fork_rank(lifeline: Lifeline) -> int:
    pid = os.fork()
    if pid == 0:
        lifeline.close()
        os.setpgid(0, 0)  # a job that signals its whole group must not reach the keeper
        processes.die_with_parent()
    return pid


def _see_out(lifeline: Lifeline, pipes: list[logs.Log], wait: Callable[[], None]) -> NoReturn:
    try:
        wait()
        processes.end_descendants()
        for pipe in pipes:
            pipe.drain()
        with contextlib.suppress(BrokenPipeError):  # the controller was killed
            os.write(lifeline.outgoing, DONE)
    except BaseException:
        traceback.print_exc()
    finally:
        processes.end_descendants()
        os._exit(0)


def _watch(
    spec: CellSpec, lifeline: Lifeline, children: dict[int, int | None], pipes: list[logs.Log], assisted: set[int]
) -> None:
    readers = [EventReader(events_file(spec.logs, rank)) for rank in range(spec.processes)]
    watchdog = Watchdog(spec.watchdog.seconds, spec.watchdog.setup_seconds, time.monotonic())
    running: dict[int, int] = {}
    deadline = float("inf")
    judges_nodes = spec.nodes > 1 and not spec.node  # and so waits for the other nodes' ranks too
    while (children or assisted or (running and judges_nodes)) and time.monotonic() < deadline:
        if _copy_output(lifeline, pipes):
            return
        _reap(spec, children)
        now = time.monotonic()
        for rank, reader in enumerate(readers):
            for event in reader.new():
                watchdog.notice(rank, event, now)
                if isinstance(event, events.Start):
                    running[rank] = event.pid
                if isinstance(event, events.Exit):
                    running.pop(rank, None)
                    assisted.discard(rank)
                if isinstance(event, events.Hang):  # another node has called it
                    _dump_stacks(spec, running, event.seconds)
                    return
                if isinstance(event, (events.Failure, events.Unsupported)) or (
                    isinstance(event, events.Exit) and event.status
                ):
                    deadline = min(deadline, now + GRACE_SECONDS)
        silence = watchdog.hung_for(now)
        if silence and now + GRACE_SECONDS < deadline:
            _dump_stacks(spec, running, silence)
            return


def _copy_output(lifeline: Lifeline, pipes: list[logs.Log]) -> bool:
    """For the length of one poll. Returns whether the controller has hung up."""
    until = time.monotonic() + POLL_SECONDS
    while time.monotonic() < until:
        ready = select.select([lifeline.incoming, *(pipe.outlet for pipe in pipes)], [], [], POLL_SECONDS)[0]
        if lifeline.incoming in ready:
            return True
        for pipe in pipes:
            if pipe.outlet in ready:
                pipe.copy()
    return False


def _reap(spec: CellSpec, children: dict[int, int | None]) -> None:
    while children:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == 0:
            return
        rank = children.pop(pid, None)
        if rank is not None:
            _record_exit(spec, rank, status, usage)


def _record_exit(spec: CellSpec, rank: int, status: int, usage: resource.struct_rusage) -> None:
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    EventWriter(events_file(spec.logs, rank)).emit(events.Exit(code, usage.ru_maxrss // 1024))


def _dump_stacks(spec: CellSpec, running: dict[int, int], silence: float) -> None:
    own = {rank: pid for rank, pid in running.items() if rank in spec.own_ranks}
    for rank in own if running else spec.own_ranks:
        EventWriter(events_file(spec.logs, rank)).emit(events.Hang(silence))
    for pid in own.values():
        processes.signal_running_thread(pid, DUMP_SIGNAL)
    time.sleep(DUMP_SECONDS * (1 if spec.nodes == 1 else 4))
