"""What the gateway has seen of one job. It writes that down, and the controller reads it once the job has ended."""

import contextlib
import json
import time
import zlib
from pathlib import Path
from typing import NamedTuple


class Held(NamedTuple):
    kind: str  # such as POST
    host: str
    path: int  # a checksum, since a webhook's is its secret
    time: float


class Record:
    def __init__(self, folder: Path) -> None:
        self._held, self._downloads = folder / "held", folder / "downloads"

    def add_held(self, kind: str, host: str, path: bytes = b"") -> None:
        _append(self._held, json.dumps(Held(kind, host, zlib.crc32(path), time.time())))

    def add_download(self, digest: str, size: int) -> None:
        _append(self._downloads, json.dumps([digest, size]))

    def held(self) -> list[Held]:
        return [Held(*json.loads(line)) for line in _lines(self._held)]

    def downloads(self) -> dict[str, int]:
        return dict(map(json.loads, _lines(self._downloads)))


def _append(file: Path, line: str) -> None:
    with contextlib.suppress(OSError), file.open("a") as opened:  # the job has ended, or its disk is full
        opened.write(f"{line}\n")


def _lines(file: Path) -> list[str]:
    """Those that are whole."""
    return file.read_text().split("\n")[:-1] if file.exists() else []
