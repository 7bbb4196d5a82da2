"""The keeper: one process for each cell, which starts, watches and logs the ranks, and leaves nothing behind.

It is a process, not a thread of a rank, because a hung rank may hold the GIL. Its lifeline is a socket to the
controller. That closes however the controller ends, and then the keeper ends the cell.

`keep` and `attend` fork. They return in a rank, with its number, so that the rank leaves through a normal interpreter
exit, where some crashes happen. In the process that called them they never return.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
import traceback
from typing import Any, NamedTuple, NoReturn

from harness.worker import logs, processes, secrets
from harness.worker.events import EventReader, EventWriter
from harness.worker.logs import redirect_output as redirect_output
from harness.worker.order import Order, events_file, launcher_log, log_file
from harness.worker.watchdog import Watchdog

STARTED, DONE = b"\x02", b"\x04"  # no text that a starting interpreter prints has these
DUMP_SIGNAL = signal.SIGUSR2
POLL_SECONDS = 0.03
# How long the other ranks may go on after one has failed. They are usually waiting for it.
GRACE_SECONDS = 5.0
DUMP_SECONDS = 0.5


class Lifeline(NamedTuple):
    """Two descriptors, since a container engine passes a socket on as two pipes."""

    hear: int
    tell: int

    def close(self) -> None:
        for descriptor in set(self):
            os.close(descriptor)


def keep(order: Order, lifeline: Lifeline, launcher: list[str] | None = None) -> int:
    """Fork the ranks or, given a launcher's command, leave that to it."""
    redirect_output(launcher_log(order.logs, order.node))
    processes.fork_under_guard()  # in case the keeper itself is killed
    processes.adopt_orphans()
    os.write(lifeline.tell, STARTED)
    pipes = logs.open_all(
        [launcher_log(order.logs, order.node), *(log_file(order.logs, rank) for rank in order.own_ranks)]
    )
    children: dict[int, int | None] = {}
    if launcher:
        started = subprocess.Popen(
            launcher,
            env=secrets.kept_back(os.environ),
            stdout=pipes[0].inlet,
            stderr=subprocess.STDOUT,
            preexec_fn=processes.die_with_parent,
        )
        children[started.pid] = None
    for rank in range(0 if launcher else order.processes):
        pid = os.fork()
        if pid == 0:
            lifeline.close()
            os.setpgid(0, 0)  # a job that signals its whole group must not reach the keeper
            processes.die_with_parent()
            return rank
        children[pid] = rank
    return _see_out(order, lifeline, children, pipes)


def attend(order: Order, rank: int) -> int:
    """Stand between a launcher and its rank. The launcher would report only that the rank failed, not how."""
    processes.die_with_parent()
    pid = os.fork()
    if pid == 0:
        processes.die_with_parent()
        return rank
    _, status, usage = os.wait4(pid, 0)
    _record_exit(order, rank, status, usage)
    os._exit(int(status != 0))


def _see_out(order: Order, lifeline: Lifeline, children: dict[int, int | None], pipes: list[logs.Log]) -> NoReturn:
    try:
        _watch(order, lifeline, children, pipes)
        processes.end_descendants()
        for pipe in pipes:
            pipe.drain()
        with contextlib.suppress(BrokenPipeError):  # the controller was killed
            os.write(lifeline.tell, DONE)
    except BaseException:
        traceback.print_exc()
    finally:
        processes.end_descendants()
        os._exit(0)


def _watch(order: Order, lifeline: Lifeline, children: dict[int, int | None], pipes: list[logs.Log]) -> None:
    readers = [EventReader(events_file(order.logs, rank)) for rank in range(order.processes)]
    watchdog = Watchdog(now=time.monotonic(), **order.config["watchdog"])
    running: dict[int, int] = {}
    deadline = float("inf")
    # Node 0 judges the run, so it waits for the other nodes' ranks too.
    while (children or (running and order.nodes > 1 and not order.node)) and time.monotonic() < deadline:
        if _copy_output(lifeline, pipes):
            return
        _reap(order, children)
        now = time.monotonic()
        for rank, reader in enumerate(readers):
            for event in reader.new():
                watchdog.hear(rank, event, now)
                if event["event"] == "start":
                    running[rank] = event["pid"]
                if event["event"] == "exit":
                    running.pop(rank, None)
                if event["event"] == "hang":  # another node has called it
                    _dump_stacks(order, running, event["seconds"])
                    return
                if event["event"] in ("failure", "unsupported") or (event["event"] == "exit" and event["status"]):
                    deadline = min(deadline, now + GRACE_SECONDS)
        silence = watchdog.hung_for(now)
        if silence and now + GRACE_SECONDS < deadline:
            _dump_stacks(order, running, silence)
            return


def _copy_output(lifeline: Lifeline, pipes: list[logs.Log]) -> bool:
    """For the length of one poll. Returns whether the controller has hung up."""
    until = time.monotonic() + POLL_SECONDS
    while time.monotonic() < until:
        ready = select.select([lifeline.hear, *(pipe.outlet for pipe in pipes)], [], [], POLL_SECONDS)[0]
        if lifeline.hear in ready:
            return True
        for pipe in pipes:
            if pipe.outlet in ready:
                pipe.copy()
    return False


def _reap(order: Order, children: dict[int, int | None]) -> None:
    while children:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == 0:
            return
        rank = children.pop(pid, None)
        if rank is not None:
            _record_exit(order, rank, status, usage)


def _record_exit(order: Order, rank: int, status: int, usage: Any) -> None:
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    EventWriter(events_file(order.logs, rank)).emit("exit", status=code, peak_memory_mb=usage.ru_maxrss // 1024)


def _dump_stacks(order: Order, running: dict[int, int], silence: float) -> None:
    own = {rank: pid for rank, pid in running.items() if rank in order.own_ranks}
    for rank in own if running else order.own_ranks:
        EventWriter(events_file(order.logs, rank)).emit("hang", seconds=silence)
    for pid in own.values():
        processes.signal_running_thread(pid, DUMP_SIGNAL)
    time.sleep(DUMP_SECONDS * (1 if order.nodes == 1 else 4))
