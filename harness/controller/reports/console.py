"""The terminal. Whatever comes from a user or a log is printed as text, never read as markup."""

import re
from pathlib import Path

from rich.console import Console

from harness.protocol import secrets

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

# Lines are not broken, so that a command can be copied. A log file has no edge for a table to fit.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
if not out.is_terminal:
    out.width = 160
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    """For the terminal, or for a page."""
    text = secrets.hidden(text, is_ours=True)
    return text if text.isprintable() else _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)


def say(text: str) -> None:
    err.print(printable(text))


def short(path: Path) -> str:
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):  # it is elsewhere, or a job has deleted the working folder
        return str(path)
