"""How far a watched process has come. It overwrites one line, since events would grow for as long as it runs."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from harness.protocol.events import Progress


class ProgressWriter:
    def __init__(self, events: Path) -> None:
        self._file = os.open(_beside(events), os.O_WRONLY | os.O_CREAT, 0o666)
        self._done = self._count = 0

    def write(self, done: int | None) -> None:
        """The count shows that the process is alive, also where it takes no step."""
        self._done, self._count = done or self._done, self._count + 1
        os.pwrite(self._file, b"%20d %20d\n" % (self._done, self._count), 0)


def read(events: Path) -> tuple[Progress, int] | None:
    """The last that the process with this file of events has written, and how often it has."""
    with contextlib.suppress(OSError, ValueError):
        done, count = map(int, _beside(events).read_bytes().split())
        progress = Progress(done or None, None)
        progress.time = _beside(events).stat().st_mtime
        return progress, count
    return None


def _beside(events: Path) -> Path:
    return events.with_name(events.name.replace(".events.jsonl", ".progress.txt"))
