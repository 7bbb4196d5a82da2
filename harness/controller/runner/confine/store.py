"""Where an overlay keeps a job's files while it runs, and how they end as ordinary files in the cell's `files/`."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_STALE_LINKS = "/.scratch/outside/"  # an earlier release left these in the files of a killed run
_BROUGHT = "brought"


@contextlib.contextmanager
def opened(out: Path, elsewhere: Path | None, node: int) -> Iterator[Path]:
    """Gives the folder that holds `files/` and `.overlay/`: the cell's own, unless the overlay must be `elsewhere`."""
    link = out / f".files-of-node{node}"
    _bring_home(link)  # after a kill
    if not node:
        _tidy(out)
    (out / "files").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="harness-files-", dir=elsewhere)) if elsewhere else out
    if elsewhere:
        shutil.copytree(out / "files", folder / "files", symlinks=True)
        (folder / _BROUGHT).write_bytes(b"\0".join(map(bytes, _files_in(folder / "files"))))
        link.symlink_to(folder)
    (folder / ".overlay").mkdir()
    try:
        yield folder
    finally:
        _bring_home(link)
        if not node:
            _tidy(out)


def _bring_home(link: Path) -> None:
    """Only what has changed, since each node of a job brings its own."""
    if link.exists():
        store, home = link.resolve(), link.parent / "files"
        _clear(store / "files")
        now = _files_in(store / "files")
        for gone in {Path(os.fsdecode(each)) for each in (store / _BROUGHT).read_bytes().split(b"\0") if each} - now:
            (home / gone).unlink(missing_ok=True)
        for name in now:
            if _version(store / "files" / name) != _version(home / name):
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).unlink(missing_ok=True)
                shutil.copy2(store / "files" / name, home / name, follow_symlinks=False)
        shutil.rmtree(store, ignore_errors=True)
    link.unlink(missing_ok=True)


def _files_in(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or path.is_file()}


def _version(file: Path) -> tuple[int, int] | None:
    return (file.lstat().st_size, file.lstat().st_mtime_ns) if os.path.lexists(file) else None


def _tidy(out: Path) -> None:
    shutil.rmtree(out / ".overlay", ignore_errors=True)
    _clear(out / "files")
    for link in out.glob("*"):
        if link.is_symlink() and not link.exists() and not link.name.startswith("."):
            link.unlink()


def _clear(folder: Path) -> None:
    """Of an overlay's marks for deleted files, and of empty folders."""
    with contextlib.suppress(OSError):
        mode = folder.stat().st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            folder.chmod(mode | stat.S_IRWXU)
        for entry in list(folder.iterdir()):
            found = entry.lstat()
            is_whiteout = stat.S_ISCHR(found.st_mode) and not found.st_rdev
            if stat.S_ISDIR(found.st_mode):
                _clear(entry)
            elif is_whiteout or (entry.is_symlink() and _STALE_LINKS in str(entry.readlink())):
                entry.unlink()
        folder.rmdir()
