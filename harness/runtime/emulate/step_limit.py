"""Ends a loop after `train.max_steps` optimizer steps, and lets the script go on with what follows it."""

from __future__ import annotations

import functools
import sys
import traceback
from types import CodeType, FrameType
from typing import Callable, Tuple

from harness.runtime.emulate import loop_ends
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.watch.lines import own_frames

_Calls = Tuple[Tuple[CodeType, int], ...]
_STEPS_OF_GRACE = 2  # for a turn of the loop that holds several steps


class StepLimit:
    """Each training of a script has the whole limit. One is told from another by the calls that lead to it."""

    def __init__(self, job: Job) -> None:
        self._job, self._activity = job, monitor_of(job).activity
        self.steps: int | None = job.config.train.max_steps
        self.catch_up: Callable[[], None] = lambda: None  # finds a step that was written by hand
        self._begun_at = 0
        self._has_cut = False
        self._lines: dict[tuple[_Calls, CodeType], set[int]] = {}  # that lead to a backward pass, in each function

    def is_reached(self) -> bool:
        """Whoever asks, and is told so, must end the training."""
        if not self.steps or self._activity.steps - self._begun_at < self.steps:
            return False
        self._has_cut = True
        say_cut(self._job, None)
        return True

    def before_backward(self) -> None:
        if not self.steps:
            return
        calls = _calls(sys._getframe())
        if self._has_cut and calls and calls[0][1] not in self._lines.get((calls[1:], calls[0][0]), ()):
            self._begun_at, self._has_cut, self._lines = self._activity.steps, False, {}
        for depth, (code, line) in enumerate(calls, 1):
            self._lines.setdefault((calls[depth:], code), set()).add(line)
        loop_ends.asked[:] = [self._ends_loop]
        if self._activity.steps - self._begun_at >= self.steps + _STEPS_OF_GRACE:
            warning = "Its loop could not be left, so the script ends there, and what follows its training is not run."
            self._job.change("max_steps", None, self.steps + _STEPS_OF_GRACE, warning)
            raise SystemExit(0)

    def _ends_loop(self, first: int, last: int) -> bool:
        if self._activity.steps - self._begun_at < (self.steps or 0) - 1:
            return False
        calls = _calls(sys._getframe(1))
        if not calls or not any(first <= line <= last for line in self._lines.get((calls[1:], calls[0][0]), ())):
            return False
        self.catch_up()
        return self.is_reached()


@functools.lru_cache(maxsize=None)
def step_limit_of(job: Job) -> StepLimit:
    return StepLimit(job)


def say_cut(job: Job, old: int | None) -> None:
    limit = job.config.train.max_steps
    job.change(
        "max_steps", old, limit, f"Training is cut to {limit} steps, so a later fault cannot show. Set train.max_steps."
    )


def _calls(frame: FrameType) -> _Calls:
    """The innermost first."""
    return tuple((each.f_code, line) for each, line in own_frames(traceback.walk_stack(frame)))
