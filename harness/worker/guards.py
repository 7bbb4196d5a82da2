"""Guards stop a job that goes wrong without raising."""

from __future__ import annotations

import math
from typing import Callable

# Under a gradient scaler, a step whose loss overflows is skipped and harms nothing. This many in a row is no accident.
TOLERATED_OVERFLOWS = 2
_USUAL_CAUSES = "Usual causes: trainable weights in float16, a learning rate that is too high, or fp16 overflow."


class GuardTripped(Exception):
    def __init__(self, guard: str, step: int, message: str) -> None:
        super().__init__(message)
        self.guard, self.step = guard, step


class NonFinite:
    """`damaged` names the trainable parameters that hold NaN or infinity. It reads them all, so it is seldom called."""

    def __init__(self, damaged: Callable[[], list[str]], scaled: bool) -> None:
        self._damaged = damaged
        self._tolerated = TOLERATED_OVERFLOWS if scaled else 0
        self._in_a_row = 0

    def check_loss(self, step: int, loss: float) -> None:
        self._in_a_row = 0 if math.isfinite(loss) else self._in_a_row + 1
        if self._in_a_row:
            self.check_weights(step)
        if self._in_a_row > self._tolerated:
            raise GuardTripped("non_finite", step, f"The loss is {loss}. {_USUAL_CAUSES}")

    def check_weights(self, step: int) -> None:
        names = self._damaged()
        if names:
            message = f"Non-finite weights in {len(names)} trainable tensors, first {names[0]}. {_USUAL_CAUSES}"
            raise GuardTripped("non_finite", step, message)

    def check_evaluation(self, step: int, loss: float) -> None:
        if not math.isfinite(loss):
            raise GuardTripped("non_finite", step, f"The evaluation loss is {loss}. {_USUAL_CAUSES}")

    def check_applied(self, step: int, any_applied: bool) -> None:
        if not any_applied:
            message = "The gradients overflowed in every step, so nothing was learned. Train for longer, or in bf16."
            raise GuardTripped("non_finite", step, message)
