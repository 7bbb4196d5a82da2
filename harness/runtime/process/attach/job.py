"""The `Job` of a process that has attached itself. It stays silent until it shows that it is a part of the job."""

from __future__ import annotations

import errno
import itertools
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

from harness.protocol import events
from harness.protocol.events import Event
from harness.protocol.progress import ProgressWriter
from harness.protocol.spec import CellSpec, attached_events_file, stacks_beside
from harness.protocol.stream import EventWriter
from harness.runtime.instrument.boundary import caught
from harness.runtime.process.rank import lifecycle
from harness.runtime.process.rank.context import Job

RANKS_OF = "HARNESS_RANKS_OF"  # the process that started the cell's ranks
_RANK_VARIABLES = ("RANK", "PADDLE_TRAINER_ID", "LOCAL_RANK")
_MOST_HELD, _MOST_PROGRESS_EVENTS = 1000, 100
_EVENTS_BETWEEN_LOOKS, _BYTES_LEFT = 1000, 1 << 30


class AttachedJob(Job):
    def __init__(self, spec: CellSpec) -> None:
        self._writer = _HeldWriter(self)
        super().__init__(spec, 0, self._writer)
        self.is_attached = True
        self._set_rank(next((int(os.environ[name]) for name in _RANK_VARIABLES if os.environ.get(name)), 0))
        self.ranks = int(os.environ.get("WORLD_SIZE") or os.environ.get("PADDLE_TRAINERS_NUM") or 1)
        self._group: Path | None = None
        self._pid = os.getpid()
        self._progress: ProgressWriter | None = None
        self._progress_events = 0

    @property
    def has_spoken(self) -> bool:
        return self._writer.is_open and self._pid == os.getpid()

    @property
    def makes_own_ranks(self) -> bool:
        return multiprocessing.parent_process() is not None

    @property
    def rendezvous_folder(self) -> Path:
        """Each rank may hand its training on to a child, and those children then belong together."""
        starter = os.environ[RANKS_OF] if RANKS_OF in os.environ and not self.makes_own_ranks else os.getppid()
        folder = self.scratch / f"ranks-of-{starter}-{Path(sys.argv[0]).name}"
        folder.mkdir(exist_ok=True)
        return folder

    def join_group(self, rank: int | None, ranks: int | None) -> None:
        """Before the group is made, so that all of this machine's ranks are listed once it is."""
        self._set_rank(self.rank if rank is None else rank)
        self.ranks = ranks or self.ranks
        for number in itertools.count() if self._group is None else ():
            self._group = self.scratch / f"group-{number}"  # a command may train more than once
            self._group.mkdir(exist_ok=True)
            try:
                (self._group / f"rank{self.rank}").touch(exist_ok=False)
                break
            except FileExistsError:
                continue
        self.speak()

    def meeting_place(self, ranks: int) -> tuple[Path, int, int]:
        """Only with the ranks of this machine, since other nodes have other folders."""
        if ranks == 1 or self._group is None:
            return self.scratch, 0, 1
        here = sorted(int(file.name[len("rank") :]) for file in self._group.glob("rank*"))
        return self._group, here.index(self.rank), len(here)

    def progress(self, done: int | None = None, total: int | None = None) -> None:
        if self._progress_events < _MOST_PROGRESS_EVENTS or not self.spec.is_watch:
            self._progress_events += self._writer.is_open
            super().progress(done, total)
        else:
            self._progress = self._progress or ProgressWriter(attached_events_file(self.spec.logs, self._pid))
            self._progress.write(done)

    def speak(self) -> None:
        if self._writer.is_open or _is_loader_worker():
            return
        self._pid = os.getpid()
        file = attached_events_file(self.spec.logs, self._pid)
        lifecycle.dump_stacks_to(stacks_beside(file))
        self._writer.open(file)

    def _set_rank(self, rank: int) -> None:
        self.rank, self.is_main = rank, rank == 0


class _HeldWriter(EventWriter):
    """Holds events back until one tells of a model."""

    def __init__(self, job: AttachedJob) -> None:
        self._job, self.is_open, self.seconds = job, False, 0.0
        self._held: list[Event] = []
        self._count, self._is_broken = 0, False

    def open(self, file: Path) -> None:
        super().__init__(file)
        self.is_open = True
        lifecycle.begin(self, self._job.rank)
        for event in self._held:
            self.emit(event)

    def emit(self, event: Event) -> None:
        if self._is_broken:
            return
        try:
            self._emit(event)
        except OSError as error:
            self._is_broken = True
            caught(error)

    def _emit(self, event: Event) -> None:
        if self.is_open:
            self._count += 1
            if self._count % _EVENTS_BETWEEN_LOOKS == 0 and self._job.spec.is_watch:
                _require_room(self._job.scratch)
            super().emit(event)
        elif not isinstance(event, events.Progress):
            self._held[_MOST_HELD:] = [event]
            if isinstance(event, (events.Observed, events.Phase, events.Failure, events.Unsupported, events.Unwatched)):
                self._job.speak()


def _require_room(folder: Path) -> None:
    """The last of a disk is the job's."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < min(_BYTES_LEFT, usage.total / 10):
        raise OSError(errno.ENOSPC, "Little space is left for the harness's working files", str(folder))


def _is_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return hasattr(data, "get_worker_info") and data.get_worker_info() is not None  # type: ignore[union-attr]
