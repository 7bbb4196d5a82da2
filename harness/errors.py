"""Errors that are shown as one sentence, in the controller and in a rank alike."""

from __future__ import annotations

import difflib
from typing import Iterable


class InputError(Exception):
    """Bad usage, config or data: something that the user can correct. The command exits with status 2."""


class Stop(Exception):
    """Raised into a job on purpose, to end it. Any other error of the watch's is kept from the job."""


class Unsupported(Stop):
    """The cell cannot truly run on this machine. The message says what is missing."""

    def __init__(self, *arguments: object, is_not_taken: bool = False) -> None:
        super().__init__(*arguments)
        self.is_not_taken = is_not_taken  # the job's loop has no way to take the cell's settings


class BuildError(Exception):
    """An environment could not be built or entered."""


def suggest(given: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, with a space before it; empty if none is close."""
    folded = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(given.lower(), folded, n=1)
    return f' Did you mean "{folded[close[0]]}"?' if close else ""


def choose(what: str, given: str, choices: Iterable[str]) -> str:
    """Return `given` if it is one of `choices`, or refuse it."""
    known = list(choices)
    if given not in known:
        raise InputError(f'Unknown {what} "{given}".{suggest(given, known)} Choices: {", ".join(known)}.')
    return given


def in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
