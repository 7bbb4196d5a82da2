"""What a script writes in a matrix's cell lands among the results, which CI publishes. It may hold a secret too."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from harness.protocol import secrets

_LARGEST = 1_000_000  # bytes: a log, or a dump of the settings


def hide_secrets(folder: Path) -> None:
    """No link is followed, and no file is written through, since either may lead to the user's own."""
    for file in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(OSError, UnicodeError):  # what is no text stays as it is
            if not file.is_symlink() and file.is_file() and file.stat().st_size <= _LARGEST:
                _hide_in(file)


def _hide_in(file: Path) -> None:
    text = file.read_bytes().decode()
    found = secrets.find_in_data(text)
    if found and "\0" not in text:
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as new:
            new.write(secrets.masked(text, found).encode())
        shutil.copymode(file, new.name)
        Path(new.name).replace(file)
