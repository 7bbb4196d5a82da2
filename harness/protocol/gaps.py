"""How any process of a command says that a part of the job is not watched.

It deletes a mark that the watcher has laid out. That works on a full disk, and a deleted folder says the same. Only one
process can delete each mark, so the user gets one line however many ranks fail.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from harness.protocol import secrets

# sitecustomize.py deletes the first too, since it may fail before it can import this file.
_ALL_SEEN, _NOTHING_SAID = "all-seen", "nothing-said"


def lay_out(scratch: Path) -> None:
    for mark in (_ALL_SEEN, _NOTHING_SAID):
        (scratch / mark).touch()


def sees_all(scratch: Path) -> bool:
    """False once any process has stopped watching altogether."""
    return (scratch / _ALL_SEEN).exists()


def give_up(scratch: Path) -> None:
    """For a caller that says so itself."""
    with contextlib.suppress(OSError):
        (scratch / _ALL_SEEN).unlink()


def tell(scratch: Path, what: str, is_total: bool) -> None:
    with contextlib.suppress(OSError):
        (scratch / (_ALL_SEEN if is_total else _NOTHING_SAID)).unlink()
        say(f"not watched: {what}. The job goes on.")


def say(text: str, on_a_new_line: bool = False) -> None:
    """Past `sys.stderr`, which may be the job's own object. A terminal that has gone is no error."""
    line = "\n" * on_a_new_line + f"harness: {secrets.hidden(text)}\n"
    with contextlib.suppress(OSError):
        os.write(2, line.encode(errors="backslashreplace"))
