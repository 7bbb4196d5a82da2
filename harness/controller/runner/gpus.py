"""Gives cells that run side by side different GPUs."""

import contextlib
import threading
from collections.abc import Iterator


class Gpus:
    def __init__(self) -> None:
        self._taken: set[int] = set()
        self._freed = threading.Condition()

    @contextlib.contextmanager
    def lease(self, count: int, of: int) -> Iterator[list[int]]:
        """Waits until `count` of the first `of` are free."""
        with self._freed:
            self._freed.wait_for(lambda: len(set(range(of)) - self._taken) >= count)
            own = sorted(set(range(of)) - self._taken)[:count]
            self._taken.update(own)
        try:
            yield own
        finally:
            with self._freed:
                self._taken.difference_update(own)
                self._freed.notify_all()
