"""Makes ranks 1 and 2 meet at the first cache file, which chance does only now and then. It only ever waits.

Rank 1 has moved that file into place, and pauses before its chmod. Rank 2 goes on until it moves the same file.
Then rank 1 goes on. Their other files are kept out of the way. A wait also ends when the other rank has left the
tokenizing behind, so a fix runs under the same order.
"""

from __future__ import annotations

import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Callable

from harness.job import Job

_CACHE_FILE = re.compile(r"cache-\w+?(?:_(\d+)_of_\d+)?\.arrow")


def apply(script: Any) -> None:
    tokenize_once = script.tokenize_once

    def tokenize_in_order(job: Job, conversations: Any, encoder: Any) -> Any:
        if job.is_main or job.ranks < 3:
            return tokenize_once(job, conversations, encoder)
        order = Order(job, getattr(script, "hold_rename", None))
        sys.addaudithook(order.hear)  # the workers of `map` are forked, and inherit it
        try:
            return tokenize_once(job, conversations, encoder)
        finally:
            order.mark(f"left-{job.rank}").touch()

    script.tokenize_once = tokenize_in_order


class Order:
    def __init__(self, job: Job, hold_rename: Callable[..., object] | None) -> None:
        self._rank, self._folder, self._hold_rename = job.rank, job.scratch, hold_rename

    def mark(self, name: str) -> Path:
        return self._folder / f"order-{name}"

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("os.listdir", "os.rename", "os.chmod"):
            return
        path = Path(str(arguments[1 if event == "os.rename" else 0]))
        if event == "os.listdir":
            if path.name.startswith("cache"):
                self._take_turn()
        elif found := _CACHE_FILE.fullmatch(path.name):
            first = not int(found.group(1) or 0)
            if event == "os.rename":
                self._before_rename(Path(arguments[0]), path, first)
            elif first and self._rank == 1:
                self.mark("pid").write_text(str(os.getpid()))
                self.mark("at-chmod").touch()
                self._wait_for("met", "left-2")

    def _take_turn(self) -> None:
        if self._rank == 2:
            self._wait_for("at-chmod", "left-1")
        elif self._rank > 2:
            self._wait_for(f"left-{self._rank - 1}")

    def _before_rename(self, source: Path, target: Path, first: bool) -> None:
        self._take_turn()
        if self._rank == 1 and not first:
            self._wait_for("met", "left-2")
        elif self._rank == 2 and not first:
            self._wait_for("left-1")
        elif self._rank == 2 and self.mark("at-chmod").exists():
            self._meet(source, target)

    def _meet(self, source: Path, target: Path) -> None:
        if self._hold_rename:
            pid = int(self.mark("pid").read_text())
            self._hold_rename(source, held=self.mark("met"), caller=pid, passed=self.mark("left-1"))
            return
        cleared = not target.exists()
        self.mark("met").touch()
        if cleared:
            self._wait_for("left-1")  # or the file might be back in time

    def _wait_for(self, *names: str) -> None:
        while not any(self.mark(name).exists() for name in names):
            time.sleep(0.01)
