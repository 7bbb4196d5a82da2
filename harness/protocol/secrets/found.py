"""Where a secret stands in a text, and how it was known."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Found(NamedTuple):
    start: int
    end: int
    # token: by its form, or as a value that nothing else looks like. word: a known value that may be an ordinary word.
    # quoted, bare: by the name before it.
    kind: Literal["token", "word", "quoted", "bare"]
    is_sure: bool = True  # not under a name such as `token`, which a language model has too
