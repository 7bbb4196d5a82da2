"""Guards of the loss and the gradient scaler."""

from __future__ import annotations

import collections
import math

from harness.guards.old.base import CannotCheck, Guard, NotNeeded, Problem, some
from harness.runtime.watch.steps import Step

USUAL_CAUSES = "Usual causes: trainable weights in float16, a learning rate that is too high, or fp16 overflow."


class NonFinite(Guard):
    name = "non_finite"
    reads_weights = True
    # Under a gradient scaler, a step whose loss overflows is skipped and harms nothing. More in a row is no accident.
    TOLERATED_OVERFLOWS = 2

    def __init__(self) -> None:
        self._in_a_row = 0
        self._applied = False

    def after_step(self, step: Step) -> Problem | None:
        self._applied |= not step.skipped or step.number > step.taken
        self._in_a_row = 0 if math.isfinite(step.loss) else self._in_a_row + 1
        if problem := damaged_weights(step):
            return problem
        if self._in_a_row > (0 if step.scale is None else self.TOLERATED_OVERFLOWS):
            return Problem(f"The loss is {step.loss}. {USUAL_CAUSES}")
        if step.scale is None and (names := some(name for share in step.shares for name in share.bad_gradients)):
            return Problem(
                f"The loss is finite, but the gradients of {names} are not. Usual causes: sqrt, log or a norm at "
                "zero, a NaN in the unused branch of `where`, or fp16 with no gradient scaler."
            )
        return None

    def at_end(self, step: Step) -> Problem | None:
        if not self._applied:
            return Problem(
                "The gradients overflowed in every step, so nothing was learned. Train for longer, or in bf16."
            )
        return damaged_weights(step)


def damaged(step: Step) -> list[str]:
    return list(dict.fromkeys(name for rank in step.parameters for name, each in rank.items() if not each.finite))


def damaged_weights(step: Step) -> Problem | None:
    names = damaged(step)
    return (
        Problem(f"Non-finite weights in {len(names)} trainable tensors, first {names[0]}. {USUAL_CAUSES}")
        if names
        else None
    )


class ZeroLoss(Guard):
    name = "zero_loss"
    # A loss that has come this low may round to zero.
    CONVERGED = 1e-2
    # A hinge loss is zero for a batch that meets its margin, and so is that of rewards which tie. Only a run counts.
    IN_A_ROW, IN_A_ROW_AT_END = 20, 3

    def __init__(self) -> None:
        self._lowest = math.inf
        self._in_a_row = 0

    def after_step(self, step: Step) -> Problem | None:
        if not any(share.micro_batches for share in step.shares):
            raise CannotCheck("no loss was seen")
        if any(share.loss for share in step.shares):
            self._lowest, self._in_a_row = min(self._lowest, step.loss), 0
            return None
        # A policy gradient's loss is zero or negative by construction, and its gradient is not.
        if any(share.any_gradient for share in step.shares):
            self._lowest, self._in_a_row = 0.0, 0
        is_resumed = step.number > step.taken and self._lowest == math.inf  # and may have converged
        if self._lowest < self.CONVERGED or is_resumed:
            return None
        self._in_a_row += 1
        return self._problem(self.IN_A_ROW)

    def at_end(self, step: Step) -> Problem | None:
        return self._problem(min(max(self.IN_A_ROW_AT_END, step.taken / 2), step.taken))

    def _problem(self, enough: float) -> Problem | None:
        if self._in_a_row < enough:
            return None
        since = f", in the last {self._in_a_row} steps" if self._in_a_row > 1 else ""
        return Problem(
            f"The loss is exactly zero, and so is every gradient{since}. Usual causes: a mask or a weight of zero "
            "over the whole batch, a classifier with one class, rewards that always tie, or a NaN that was replaced "
            "with 0."
        )


class SkippedSteps(Guard):
    """A scaler starts high and halves until the gradients fit, so a run of skipped steps at the start is healthy."""

    name = "skipped_steps"
    IN_A_ROW_AT_START, IN_A_ROW_LATER, IN_A_ROW_AT_END = 40, 10, 4
    WINDOW = 50

    def __init__(self) -> None:
        self._in_a_row = 0
        self._since_first_applied: collections.deque[bool] = collections.deque(maxlen=self.WINDOW)
        self._overflowed: list[str] = []

    def after_step(self, step: Step) -> Problem | None:
        if step.scale is None:
            raise NotNeeded("there is no gradient scaler")
        self._in_a_row = self._in_a_row + 1 if step.skipped else 0
        recent = self._since_first_applied
        if recent or not step.skipped:
            recent.append(step.skipped)
        if not step.skipped:
            return None
        self._overflowed = [name for share in step.shares for name in share.bad_gradients]
        at_floor = step.scale <= 1 and self._in_a_row > 2
        if at_floor or self._in_a_row >= (self.IN_A_ROW_LATER if recent else self.IN_A_ROW_AT_START):
            return self._problem(f"the last {self._in_a_row} steps", step)
        if sum(recent) > self.WINDOW / 3:
            return self._problem(f"{sum(recent)} of the last {len(recent)} steps", step)
        return None

    def at_end(self, step: Step) -> Problem | None:
        if self._in_a_row >= max(self.IN_A_ROW_AT_END, step.taken / 2):
            return self._problem(f"the last {self._in_a_row} of {step.taken} steps", step)
        return None

    def _problem(self, which: str, step: Step) -> Problem:
        where = f" The gradients of {some(self._overflowed)} overflow." if self._overflowed else ""
        return Problem(
            f"The gradient scaler skipped {which}, and its scale is down to {step.scale:g}.{where} Usual causes: a "
            "model that was trained in bf16 and overflows in fp16, or a learning rate that is too high. Train in bf16."
        )


GUARDS = [NonFinite, ZeroLoss, SkippedSteps]
