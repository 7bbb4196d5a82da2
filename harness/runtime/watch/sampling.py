"""Chooses the steps of a long run that are watched closely. Of the others, only the loss and the update are seen."""

from __future__ import annotations

import math
from typing import Hashable

from harness.runtime.watch.steps import Step

FIRST_STEPS = 100  # all of which are watched closely
WINDOW = 4  # steps in a row
_LONGEST_WINDOW = 64  # while steps go on being unusual
_POINTS = 2048  # of the curves: one for each step at first, and then half as many each time that the run doubles
_MOST_REASONS = 256


def is_scheduled(taken: int) -> bool:
    """The first steps, and a window up to step 200, 400, 800 and so on. Every rank watches these."""
    return taken <= FIRST_STEPS or _next_mark(taken) - taken < WINDOW


def ends_a_window(taken: int) -> bool:
    return taken == _next_mark(taken)


def is_plotted(taken: int) -> bool:
    return taken % (1 << ((taken - 1) // _POINTS).bit_length()) == 0


def _next_mark(taken: int) -> int:
    return FIRST_STEPS << ((taken - 1) // FIRST_STEPS).bit_length()


class Sampling:
    """Adds a window after anything unusual. What keeps happening gets one at growing intervals."""

    def __init__(self) -> None:
        self._first = self._last = 0  # steps of the latest such window
        self._pauses: dict[Hashable, tuple[int, int]] = {}  # for each reason, the step that ends it, and its length

    def is_watched(self, taken: int) -> bool:
        return taken <= self._last or is_scheduled(taken)

    def add_window(self, reason: Hashable, taken: int) -> bool:
        """After the step `taken`, unless that reason has had one lately."""
        until, length = self._pauses.get(reason, (0, FIRST_STEPS // 2))
        if taken < until or (reason not in self._pauses and len(self._pauses) >= _MOST_REASONS):
            return False
        self._pauses[reason] = taken + 2 * length, 2 * length
        self._first, self._last = taken, taken + WINDOW
        return True

    def notice(self, step: Step, taken: int) -> None:
        """An unusual step gets a window, which lasts while more follow, since guards count how many come in a row."""
        share = step.shares[0]
        is_damaged = not math.isfinite(share.loss) or bool(share.bad_gradients)
        reason = "skipped" if step.skipped else "not finite" if is_damaged else None if share.loss else "zero"
        if reason and step.taken >= FIRST_STEPS and not self.add_window(reason, taken) and taken <= self._last:
            self._last = max(self._last, min(taken + WINDOW, self._first + _LONGEST_WINDOW))
