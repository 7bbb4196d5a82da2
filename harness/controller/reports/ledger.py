"""Keeps a matrix's `results.json` current while its cells finish, at a cost that grows only with their number.

A small file is replaced after every cell. A large one is replaced every few seconds, and a journal beside it holds
what a kill would lose in between.
"""

import contextlib
import json
import threading
from collections.abc import Iterable
from pathlib import Path

from harness.controller.reports import results
from harness.protocol.results import CellResult

_JOURNAL = ".finished.jsonl"
_SMALL_BYTES = 1_000_000
_BYTES_PER_SECOND = 10_000_000


class Ledger:
    def __init__(self, folder: Path, ids: Iterable[str], finished: Iterable[CellResult]) -> None:
        """`ids` are those of all cells, in the order that the file will have."""
        self._folder, self._ids = folder, list(ids)
        self._records = {cell.id: cell for cell in finished}
        self._lines = {name: results.line_of(cell) for name, cell in self._records.items()}
        self._size = sum(map(len, self._lines.values()))
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._write()

    def __len__(self) -> int:
        return len(self._records)

    @property
    def cells(self) -> list[CellResult]:
        return [self._records[name] for name in self._ids if name in self._records]

    def add(self, cell: CellResult) -> None:
        line = results.line_of(cell)
        with self._lock:
            self._records[cell.id], self._lines[cell.id] = cell, line
            self._size += len(line)
            if self._size < _SMALL_BYTES:
                self._write()
                return
            with (self._folder / _JOURNAL).open("a", encoding="utf-8", errors="backslashreplace") as journal:
                journal.write(line + "\n")
            if self._timer is None:
                self._timer = threading.Timer(self._size / _BYTES_PER_SECOND, self._catch_up)
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if (self._folder / _JOURNAL).exists():
                self._write()

    def _catch_up(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # `close` tries again, and raises
            self._timer = None
            self._write()

    def _write(self) -> None:
        results.write_lines(self._folder, [self._lines[name] for name in self._ids if name in self._lines])
        (self._folder / _JOURNAL).unlink(missing_ok=True)


def finished_in(folder: Path) -> list[CellResult]:
    """The cells of a matrix that may have been killed."""
    cells = {cell.id: cell for cell in results.read(folder)} if (folder / results.FILE_NAME).exists() else {}
    with contextlib.suppress(FileNotFoundError, ValueError), (folder / _JOURNAL).open("rb") as journal:
        for cell in map(results.restored, map(json.loads, journal)):  # its last line may be cut short
            cells[cell.id] = cell
    return list(cells.values())
