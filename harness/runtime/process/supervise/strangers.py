"""Finds the Pythons below a command that have loaded a framework, and that nothing watches.

One that has attached itself keeps our sitecustomize.py mapped. A fork inherits that, and another program does not.
"""

from __future__ import annotations

import os
import re
import shlex
import time
from typing import Protocol

_FRAMEWORK = re.compile(rb"/lib(torch_python|paddle)\.(so|dylib)")
_MARK = b"/site/sitecustomize.py"
_OF_THE_FRAMEWORK = re.compile(r"/torch/.*\.py$")  # a helper, such as a worker of torch.compile
_LEAST_SECONDS, _TIMES_IDLE = 0.2, 100  # so that looking takes a hundredth of a core at most


class ProcessTable(Protocol):
    """The controller's is psutil's. A stack may lack that, and reads /proc."""

    def descendants(self, of: int) -> set[int]: ...
    def command_line(self, pid: int) -> list[str]: ...
    def mapped_files(self, pid: int) -> bytes: ...


class Strangers:
    def __init__(self, below: int, table: ProcessTable) -> None:
        self._below, self._table = below, table
        self._known: set[int] = set()
        self._suspects: set[int] = set()
        self._next_look = 0.0

    def find(self) -> str | None:
        """The command of one. It counts when it is seen twice, since a Python that is ending drops the mark."""
        if (began := time.monotonic()) < self._next_look:
            return None
        running = {self._below, *self._table.descendants(self._below)} - {os.getpid()}
        self._known &= running
        earlier, self._suspects = self._suspects, set(filter(self._is_stranger, running - self._known))
        self._next_look = began + max(_LEAST_SECONDS, _TIMES_IDLE * (time.monotonic() - began) * (not self._suspects))
        return next((shlex.join(self._table.command_line(pid)[:3]) for pid in earlier & self._suspects), None)

    def _is_stranger(self, pid: int) -> bool:
        mapped = self._table.mapped_files(pid)
        if not _FRAMEWORK.search(mapped):
            return False
        if _MARK in mapped or any(map(_OF_THE_FRAMEWORK.search, self._table.command_line(pid)[1:2])):
            self._known.add(pid)
        return pid not in self._known
