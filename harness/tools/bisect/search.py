"""The search itself, and what counts as the same outcome: pure functions."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from harness.controller.matrix.signatures import Signature
from harness.protocol.results import Failure

Release = TypeVar("Release")
_INCIDENTAL = re.compile(r"[^\s\"'(]*/[^\s\"')]*|0x[0-9a-f]+|\d+")  # paths, addresses and numbers
_ALIKE = 0.8


def narrow(releases: Sequence[Release], has_changed: Callable[[Release], bool | None]) -> list[Release]:
    """The last release that is like the first, the skipped ones after it, and the first that is like the last.

    The two ends are taken as known. `has_changed` answers None for a release that cannot be judged.
    """
    low, high = 0, len(releases) - 1
    untried = list(range(1, high))
    while untried:
        middle = untried.pop(len(untried) // 2)
        changed = has_changed(releases[middle])
        if changed is not None:
            low, high = (low, middle) if changed else (middle, high)
            untried = [each for each in untried if low < each < high]
    return list(releases[low : high + 1])


def same_failure(one: Failure, other: Failure, signature: Signature | None = None) -> bool:
    """Releases reword their errors a little. A case's `signature` knows its own failure in every wording."""
    if signature and None in (mismatches := (signature.mismatch(one), signature.mismatch(other))):
        return mismatches == (None, None)
    if (one.kind, one.type) != (other.kind, other.type):
        return False
    if one.kind != "exception":
        return True
    words = [_INCIDENTAL.sub("", failure.message).split()[:40] for failure in (one, other)]
    return difflib.SequenceMatcher(None, words[0], words[1]).ratio() >= _ALIKE
