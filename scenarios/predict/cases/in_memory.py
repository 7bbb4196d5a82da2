"""A fix: `map` keeps its result in memory, and writes no cache file."""

from __future__ import annotations

import functools
from typing import Any

import data


def apply(script: Any) -> None:
    data.tokenize = functools.partial(data.tokenize, keep_in_memory=True)
