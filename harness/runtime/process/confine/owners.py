"""Stand-ins for the user's files and folders, where an overlay cannot take the real ones.

A user namespace knows only the user's own id and group. The kernel refuses to copy up or to delete an entry that has
another, as in a team's folder, even where its permissions allow that.
"""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import Iterator, Sequence

from harness.runtime.process.confine.folders import is_in

_LARGEST_COPY, _ALL_COPIES = 1 << 20, 32 << 20
_MOST_ENTRIES = 1000  # that are looked at in each folder's tree


def make_like(folder: str, root: str) -> str:
    """Makes the folder's path under `root`. A view shows that one's owner and mode, so those are the real one's."""
    for real in [*reversed(Path(folder).parents), Path(folder)]:
        made = Path(root + str(real))
        if not made.is_dir():
            found = real.stat()
            made.mkdir()
            made.chmod(stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
            with contextlib.suppress(OSError):
                os.chown(made, found.st_uid, found.st_gid)
    return root + folder


class Copier:
    """Its copies are kept in memory, so they have a limit."""

    def __init__(self) -> None:
        self._copied = 0

    def copy(self, entry: Path, stand_in: Path) -> bool:
        try:
            found = entry.lstat()
            is_small = found.st_size <= min(_LARGEST_COPY, _ALL_COPIES - self._copied)
            if not (stat.S_ISLNK(found.st_mode) or (stat.S_ISREG(found.st_mode) and is_small)):
                return False
            shutil.copy2(entry, stand_in, follow_symlinks=False)
        except OSError:
            return False
        self._copied += found.st_size
        return True

    def adopt(self, folders: Sequence[str], but: Sequence[str], root: str) -> None:
        """Puts under `root` what the user may change there, and the kernel would refuse."""
        for entry in (entry for folder in folders for entry in _nearest(folder, but)):
            with contextlib.suppress(OSError):
                found = entry.stat(follow_symlinks=False)
                if (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid()) or not os.access(entry, os.W_OK):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    make_like(entry.path, root)
                else:
                    self.copy(Path(entry), Path(make_like(str(Path(entry).parent), root), entry.name))


def _nearest(folder: str, but: Sequence[str]) -> Iterator[os.DirEntry[str]]:
    """The entries of a tree, those near its top first."""
    waiting, left = collections.deque([folder]), _MOST_ENTRIES
    while waiting and left:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for _, entry in zip(range(left), entries):
                left -= 1
                if not is_in(entry.path, *but):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and entry.name not in (".git", ".venv"):
                        waiting.append(entry.path)
