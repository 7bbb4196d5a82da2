"""A run's folder: claimed by one run at a time, and never written over."""

import contextlib
import errno
import itertools
import os
import shutil
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.errors import InputError
from harness.protocol.files import write_whole
from harness.protocol.spec import CellSpec, earlier_attempts
from harness.runtime.process.supervise.logs import hide_secrets

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
# Python's faulthandler, an interpreter that cannot start and Paddle's launcher write these themselves.
_NOT_THROUGH_THE_KEEPER = ("*.stacks.txt", "launcher*.log", "paddle*/*")


@contextlib.contextmanager
def claim(given: Path | None, label: str, resume: bool = False) -> Iterator[Path]:
    """The folder that was given, or a new one under `runs/`."""
    with contextlib.ExitStack() as held:
        try:
            folder = given.expanduser().absolute() if given else _new(label)
            folder.mkdir(parents=True, exist_ok=True)
            _lock(folder, held)
        except BlockingIOError:
            raise InputError(f"Another run is writing to {folder}. Choose another --out.") from None
        except OSError as error:
            raise InputError(
                f"{given or 'runs/'} cannot hold the results: {error.strerror}. Choose another --out."
            ) from None
        if not resume and any(folder.iterdir()):
            resumable = any((folder / name).exists() for name in ("run.json", "matrix.json", "multirun.json"))
            hint = " or add --resume to go on with it" if resumable else ""
            raise InputError(f"{folder} is not empty, and results are never overwritten. Choose another --out{hint}.")
        yield folder


def _lock(folder: Path, held: contextlib.ExitStack) -> None:
    """The folder itself, so that no file is added to it."""
    try:
        import fcntl
    except ModuleNotFoundError:  # on Windows, where no job runs
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def as_stored(cell_folder: Path, folder: Path) -> str:
    """The way from a run's folder to a cell's, with the `/` that every system reads."""
    try:
        return Path(os.path.relpath(cell_folder, folder)).as_posix()
    except ValueError:  # they are on two of Windows' drives
        return cell_folder.as_posix()


def _new(label: str) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        with contextlib.suppress(FileExistsError):
            folder = Path("runs", name + suffix).absolute()
            folder.mkdir(parents=True)
            return folder
    raise AssertionError


def is_full(folder: Path) -> bool:
    """A filesystem that tells no size is not."""
    usage = shutil.disk_usage(folder)
    return usage.total > 0 and usage.free == 0


@contextlib.contextmanager
def laid_out(spec: CellSpec) -> Iterator[None]:
    """A cell's folder, ready for its worker. The logs of an earlier attempt move into a folder of their own."""
    spec.logs.mkdir(parents=True, exist_ok=True)
    if earlier := [path for path in spec.logs.iterdir() if path.is_file()]:
        attempt = spec.logs / f"attempt-{len(earlier_attempts(spec.logs)) + 1}"
        attempt.mkdir()
        for path in earlier:
            path.rename(attempt / path.name)
    shutil.rmtree(spec.scratch, ignore_errors=True)
    spec.scratch.mkdir()
    write_whole(spec.path, spec.dumps())
    try:
        yield
    finally:
        finish_logs(spec.logs)
        shutil.rmtree(spec.scratch, ignore_errors=True)


def finish_logs(logs: Path) -> None:
    for path in [path for pattern in _NOT_THROUGH_THE_KEEPER for path in logs.glob(pattern)]:
        hide_secrets(path)


def start_afresh(folder: Path, but: Collection[Path] = ()) -> None:
    """Empty a cell's folder but for its logs, which move to where they are not read as this attempt's."""
    logs = folder / "logs"
    empty(folder, but=[logs, *but])
    if earlier := [path for path in logs.glob("*") if not path.match("abandoned-*")]:
        aside = logs / f"abandoned-{len(list(logs.glob('abandoned-*'))) + 1}"
        aside.mkdir()
        for path in earlier:
            path.rename(aside / path.name)


def empty(folder: Path, but: Collection[Path] = ()) -> None:
    for entry in [entry for entry in folder.glob("*") if entry not in but]:
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()


def end_of(log: Path, size: int) -> str:
    """The last `size` bytes of a log, which may be huge or binary. Empty if it cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
