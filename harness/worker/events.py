"""A rank's stream of events: one JSON object a line. docs/results.md lists the kinds."""

from __future__ import annotations

import json
import math
import time
from pathlib import Path
from typing import Any, Dict, Iterator

Event = Dict[str, Any]


class EventWriter:
    def __init__(self, path: Path) -> None:
        # Unbuffered, so that a crash loses nothing; appending, because the keeper writes here too.
        self._file = path.open("ab", buffering=0)

    def emit(self, event: str, **fields: Any) -> None:
        line = json.dumps(_portable({"event": event, "time": time.time(), **fields}), default=str)
        self._file.write(line.encode() + b"\n")


class EventReader:
    """Reads a stream while it grows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def new(self) -> Iterator[Event]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._position += len(line)
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # cut short by a kill or a full disk
                yield event


def _portable(value: Any) -> Any:
    """Tensors and numpy's values as Python's own, and null for NaN and infinity, which JSON lacks."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_portable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
