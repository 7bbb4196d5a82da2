"""Where the ranks of a cell wait for each other. They share its folder.

Paddle's own barrier gives up after 30 seconds under gloo, and has no setting for that. Hangs are the watchdog's to
call: a rank may rightly wait far longer while the main one downloads, saves or exports.
"""

from __future__ import annotations

import fcntl
import itertools
import os
import time
from pathlib import Path

_POLL_SECONDS = 0.01


class Meeting:
    def __init__(self, folder: Path, rank: int, ranks: int) -> None:
        self._folder, self._rank, self._ranks = folder, rank, ranks
        self._numbers = itertools.count()
        folder.mkdir(exist_ok=True)
        self._lock(rank)  # held until this process is gone

    def wait(self) -> None:
        number = next(self._numbers)
        marks = [self._folder / f"{number}.{rank}" for rank in range(self._ranks)]
        marks[self._rank].touch()
        while not all(mark.exists() for mark in marks):
            time.sleep(_POLL_SECONDS)

    def outlast_others(self) -> None:
        """Go on once the other ranks' processes have ended."""
        for rank in range(self._ranks):
            self._lock(rank)

    def _lock(self, rank: int) -> None:
        fcntl.lockf(os.open(self._folder / f"alive.{rank}", os.O_WRONLY | os.O_CREAT, 0o666), fcntl.LOCK_EX)
