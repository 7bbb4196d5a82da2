"""Writes a file that another process, or a later run, may read at any moment."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable


def write_whole(path: Path, texts: Iterable[str]) -> None:
    """The file appears complete, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines([texts] if isinstance(texts, str) else texts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        if error.errno and error.filename in (None, str(partial)):  # and not a file from which the texts are made
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
