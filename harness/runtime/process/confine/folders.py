"""Paths, and the links that lead from a cell's folder to what its job wrote."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from harness.protocol.confinement import CELL

# In an image: the host's folders once more, without the mounts in them that would rule out an overlay.
WITHOUT_MOUNTS = "/.host"


def is_in(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def point(link: Path, folder: str) -> None:
    """Relative within the cell's folder, so that this can be moved."""
    with contextlib.suppress(FileNotFoundError):
        link.unlink()
    link.symlink_to(os.path.relpath(folder, link.parent) if is_in(folder, CELL) else folder)


def short_path(socket: str) -> str:
    """The path of a socket may have only 107 bytes."""
    return f"/proc/self/fd/{os.open(Path(socket).parent, os.O_PATH)}/{Path(socket).name}"
