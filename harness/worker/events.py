"""A rank's stream of events: one JSON object a line. docs/results.md lists the kinds."""

from __future__ import annotations

import json
import math
import time
from pathlib import Path
from typing import Any, Dict, Iterator

from harness.worker import secrets

Event = Dict[str, Any]

# An exception can quote a whole file, and events go on into the controller's memory and the reports.
_LONGEST_TEXT = 200_000


class EventWriter:
    def __init__(self, path: Path) -> None:
        # Unbuffered, so that a crash loses nothing; appending, because the keeper writes here too.
        self._file = path.open("ab", buffering=0)
        self._secrets = secrets.of_environment()
        self.seconds = 0.0  # that writing has taken

    def emit(self, event: str, **fields: Any) -> None:
        began = time.perf_counter()
        line = json.dumps({"event": event, "time": time.time(), **self._portable(fields)}).encode() + b"\n"
        while line:  # a disk that fills up takes a part, and raises only for the rest
            line = line[self._file.write(line) :]
        self.seconds += time.perf_counter() - began

    def _portable(self, value: Any) -> Any:
        """Tensors and numpy's values as Python's own, null for NaN and infinity, and text without secrets."""
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, dict):
            return {key: self._portable(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._portable(item) for item in value]
        if value is None or isinstance(value, (int, float)):
            return None if isinstance(value, float) and not math.isfinite(value) else value
        text = secrets.hidden(value if isinstance(value, str) else str(value), self._secrets)
        half = _LONGEST_TEXT // 2
        return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} [...] {text[-half:]}"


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
