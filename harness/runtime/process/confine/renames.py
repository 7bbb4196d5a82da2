"""An overlay refuses to rename a folder of the user's, or across its mounts. `mv` then copies, and so does Python."""

from __future__ import annotations

import errno
import os
import pathlib
import shutil
import tempfile
from pathlib import Path
from typing import Callable

from harness.runtime.instrument.registry import around, assign


def copy_where_refused() -> None:
    accessor = getattr(pathlib, "_NormalAccessor", None)  # before Python 3.11, pathlib keeps references of its own
    for name in ("rename", "replace"):
        usual = getattr(os, name)
        around(os, name, _rename)
        if usual in os.supports_dir_fd:
            os.supports_dir_fd.add(getattr(os, name))
        if accessor:
            assign(accessor, name, staticmethod(getattr(os, name)))


def _rename(usual: Callable[..., None], /, src: str, dst: str, **descriptors: int | None) -> None:
    try:
        usual(src, dst, **descriptors)
    except OSError as error:
        if error.errno != errno.EXDEV or any(each is not None for each in descriptors.values()):
            raise
        _move(Path(os.fsdecode(src)), Path(os.fsdecode(dst)), usual)


def _move(old: Path, new: Path, rename: Callable[..., None]) -> None:
    """By way of a copy beside `new`, which so appears whole or not at all."""
    is_folder = old.is_dir() and not old.is_symlink()
    with tempfile.TemporaryDirectory(prefix=".", dir=new.parent) as folder:
        copy = Path(folder, "copy")
        shutil.copytree(old, copy, symlinks=True) if is_folder else shutil.copy2(old, copy, follow_symlinks=False)
        rename(copy, new)
    shutil.rmtree(old) if is_folder else old.unlink()
