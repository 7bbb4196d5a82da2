"""What ranks and launchers print goes through the keeper, which takes out secrets and bounds each log."""

from __future__ import annotations

import contextlib
import os
import select
import sys
from pathlib import Path

from harness.protocol import secrets
from harness.protocol.secrets import known

# A log that outgrows the limit keeps its beginning and its end.
LIMIT_BYTES, _BEGINNING_BYTES, _END_BYTES = 100_000_000, 20_000_000, 5_000_000
_PIPE_BYTES = 65536
_PIPES = "HARNESS_LOG_PIPES"


class Log:
    """A pipe, and the file that it is copied to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.outlet, self.inlet = os.pipe()
        self._stream = secrets.Stream()
        self._known_at_first = known.values()
        self._dropped = 0
        path.touch()

    def copy(self) -> None:
        self._write(self._stream.feed(os.read(self.outlet, _PIPE_BYTES)))

    def drain(self) -> None:
        """Once nobody writes any more."""
        while select.select([self.outlet], [], [], 0)[0]:
            self.copy()
        self._write(self._stream.rest())
        if known.values() != self._known_at_first:  # the job may have printed a secret before it told of it
            hide_secrets(self.path)

    def _write(self, text: bytes) -> None:
        # On a full disk the job goes on without its log.
        with contextlib.suppress(OSError), self.path.open("a+b") as file:
            file.write(text)
            if file.tell() > LIMIT_BYTES:
                self._dropped += file.seek(-_END_BYTES, os.SEEK_END) - _BEGINNING_BYTES
                end = file.read()
                file.truncate(_BEGINNING_BYTES)
                file.write(b"\n[harness: about %d MB of this log are left out here]\n" % (self._dropped // 10**6) + end)


def open_all(paths: list[Path]) -> list[Log]:
    """A launcher passes no descriptors on, so ranks find their pipes in /proc."""
    logs = [Log(path) for path in paths]
    os.environ[_PIPES] = " ".join(f"{log.path.name}=/proc/{os.getpid()}/fd/{log.inlet}" for log in logs)
    os.environ[known.LOG_PIPES] = " ".join(known.identity(log.inlet) for log in logs)
    return logs


def hide_secrets(path: Path) -> None:
    """In a file that did not pass through the redactor as it was written, or not with all that is known now."""
    partial, stream = path.with_name(f".{path.name}.partial"), secrets.Stream()
    with contextlib.suppress(OSError):  # a full disk, or a folder that has gone
        with path.open("rb") as old, partial.open("wb") as new:
            new.writelines(map(stream.feed, iter(lambda: old.read(_PIPE_BYTES), b"")))
            new.write(stream.rest())
        partial.replace(path)
    with contextlib.suppress(OSError):
        partial.unlink()


def redirect_output(path: Path) -> None:
    """To the keeper's pipe for this log, or else to the file itself."""
    pipes = dict(pair.split("=") for pair in os.environ.pop(_PIPES, "").split())
    sys.stdout.flush()
    sys.stderr.flush()
    with Path(pipes.get(path.name, path)).open("ab") as log, Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
