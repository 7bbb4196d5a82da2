"""What `harness watch` and its watcher share."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from harness.protocol.findings import Finding
    from harness.protocol.results import CellResult, Failure


class Ending(enum.IntEnum):
    """The watcher's own exit status."""

    SOUND = 0
    FAULT = 10
    ENDED = 11  # the job, as it was asked to: for a hang, or for a step limit that cannot be kept
    FAILED = 12


class Audience(Protocol):
    def prepare(self) -> None: ...
    def announce(self, files: Path) -> None: ...
    def tell(self, found: Finding | Failure) -> None: ...
    def store(self, cell: CellResult, folder: Path) -> None: ...
    def sum_up(self, cell: CellResult, folder: Path | None) -> None: ...
