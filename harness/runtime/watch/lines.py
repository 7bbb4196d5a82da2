"""Finds the user's own line on a stack."""

from __future__ import annotations

import functools
import sys
import traceback
from types import FrameType
from typing import Iterable, Iterator

from harness.protocol import places

_own_packages: list[str] = []


@functools.lru_cache(maxsize=None)
def is_library(file: str) -> bool:
    return places.is_library(file, _own_packages)


def count_as_own(package: str) -> None:
    _own_packages.append(package)
    is_library.cache_clear()


def own_frames(stack: Iterable[tuple[FrameType, int]] | None = None) -> Iterator[tuple[FrameType, int]]:
    """The innermost first. Of the caller's stack, unless another is given."""
    frames = traceback.walk_stack(sys._getframe()) if stack is None else stack
    return ((frame, line) for frame, line in frames if not is_library(frame.f_code.co_filename))


def own_line(stack: Iterable[tuple[FrameType, int]] | None = None) -> str | None:
    return next((places.place(frame.f_code.co_filename, line) for frame, line in own_frames(stack)), None)
