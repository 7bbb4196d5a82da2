"""What a confined process can ask of its view."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

from harness.protocol.confinement import CELL
from harness.protocol.spec import CellSpec
from harness.runtime.process.confine.folders import is_in
from harness.runtime.process.confine.overlay import WRITTEN


class Files:
    def __init__(self, spec: CellSpec) -> None:
        self._scratch = spec.scratch
        self._record = spec.scratch / "writable"

    @property
    def _writable(self) -> list[str]:
        return [CELL, *map(json.loads, self._record.read_text().splitlines() if self._record.exists() else ())]

    def add_writable(self, folder: str) -> None:
        """For every process of the cell to know."""
        with self._record.open("a") as record:
            print(json.dumps(folder), file=record)

    def stored(self, path: str) -> str:
        """Where that really lands, for a link in the cell's folder. Such a link works inside the cell too."""
        real = os.path.realpath(path)
        if is_in(real, *self._writable):
            return real
        # Behind an overlay's back nothing may be changed. So inside, `files/` holds only links that lead into the view.
        for top in Path(real).parts[1:2]:
            with contextlib.suppress(FileExistsError):
                Path(CELL, "files", top).symlink_to(f"/{top}")
        return f"{CELL}/files{real}"

    def hide(self, folder: str, pattern: str) -> bool:
        """Take the user's entries that match out of the cell's sight. True in every rank, once any has found one.

        What the cell wrote stays, and so does all that is in a really writable folder.
        """
        name = json.dumps([self.stored(folder), pattern])
        with (self._scratch / "hidden").open("a+") as hidden:
            fcntl.flock(hidden, fcntl.LOCK_EX)
            if sum(self._hide(path.parent.resolve() / path.name) for path in list(Path(folder).glob(pattern))):
                print(name, file=hidden)
            hidden.seek(0)
            return name in hidden.read().splitlines()

    def _hide(self, real: Path) -> bool:
        """Deleting through an overlay copies no data."""
        if is_in(str(real), *self._writable) or any(is_in(each, str(real)) for each in self._writable):
            return False  # it would really be deleted
        if os.path.lexists(f"{WRITTEN}{real}"):
            return False
        try:
            if real.is_symlink() or not real.is_dir():
                real.unlink()
            else:
                for folder, _, _ in os.walk(real):
                    Path(folder).chmod(0o700)  # the user may have protected it
                shutil.rmtree(real)
        except OSError as error:
            if error.errno == errno.EOVERFLOW:  # it has another group, and the script would go on from it
                raise
        return not os.path.lexists(real)
