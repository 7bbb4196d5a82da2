"""The keeper: one process for each cell, which starts the ranks, watches them and leaves nothing behind.

It is a process, not a thread of a rank, because a hung rank may hold the GIL. Its lifeline is a socket to the
controller. That closes however the controller ends, and then the keeper ends the cell.

`keep` and `attend` fork. They return in a rank, with its number, so that the rank leaves through a normal interpreter
exit, where some crashes happen. In the process that called them they never return.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from harness.worker import processes
from harness.worker.events import EventReader, EventWriter
from harness.worker.order import Order, events_file, launcher_log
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
    processes.adopt_orphans()
    os.write(lifeline.tell, STARTED)
    children: dict[int, int | None] = {}
    if launcher:
        started = subprocess.Popen(launcher, preexec_fn=processes.die_with_parent)
        children[started.pid] = None
    for rank in range(0 if launcher else order.processes):
        pid = os.fork()
        if pid == 0:
            lifeline.close()
            processes.die_with_parent()
            return rank
        children[pid] = rank
    return _see_out(order, lifeline, children)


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


def redirect_output(path: Path) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    with path.open("ab") as log, Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _see_out(order: Order, lifeline: Lifeline, children: dict[int, int | None]) -> NoReturn:
    try:
        _watch(order, lifeline, children)
        processes.end_descendants()
        os.write(lifeline.tell, DONE)
    except BaseException:
        traceback.print_exc()
    finally:
        processes.end_descendants()
        os._exit(0)


def _watch(order: Order, lifeline: Lifeline, children: dict[int, int | None]) -> None:
    readers = [EventReader(events_file(order.logs, rank)) for rank in range(order.processes)]
    watchdog = Watchdog(now=time.monotonic(), **order.config["watchdog"])
    running: dict[int, int] = {}
    deadline = float("inf")
    # Node 0 judges the run, so it waits for the other nodes' ranks too.
    while (children or (running and order.nodes > 1 and not order.node)) and time.monotonic() < deadline:
        if select.select([lifeline.hear], [], [], POLL_SECONDS)[0]:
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
