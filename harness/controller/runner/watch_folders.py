"""Where `harness watch` works, and where its results go. The job finds its own folders as it would alone."""

import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.controller.runner import folders
from harness.errors import InputError
from harness.protocol.files import write_whole
from harness.protocol.spec import CellSpec


def private() -> Path:
    """For the working files, which a job that clears `runs/` or fills its disk must not take with it."""
    return Path(tempfile.mkdtemp(prefix="harness-watch-"))


@contextlib.contextmanager
def claim(given: Path | None) -> Iterator[Path]:
    """A job that is requeued names the same folder again. Its results then go into a new `attempt-N` there."""
    with contextlib.ExitStack() as held:
        try:
            folder = held.enter_context(folders.claim(given, "watch"))
        except InputError:
            if not (given and given.is_dir()):
                raise
            folder = held.enter_context(folders.claim(_next_attempt(given), "watch"))
        yield folder


def _next_attempt(given: Path) -> Path:
    for number in itertools.count(2):
        with contextlib.suppress(FileExistsError):
            (given / f"attempt-{number}").mkdir()
            return given / f"attempt-{number}"
    raise AssertionError


def copy_logs(spec: CellSpec, folder: Path) -> None:
    """With the config, from the working folder."""
    moved = replace(spec, out=str(folder))
    moved.logs.mkdir(parents=True, exist_ok=True)
    if moved != spec and spec.logs.is_dir():
        shutil.copytree(spec.logs, moved.logs, dirs_exist_ok=True)
    folders.finish_logs(moved.logs)
    write_whole(moved.path, moved.dumps())
