"""The loss and every gradient stay at exactly zero.

It trips after 20 such steps in a row. At the end of a short run, it also trips if every step was zero, or the last half
and at least 3 steps. It does not trip once the loss has come below 0.01 or has been negative, so a hinge loss and
rewards that tie now and then are fine. In a long run it gives a note if the losses just before the
zeros were not seen.

```diff
 import torch

 torch.manual_seed(0)
 x, y = torch.randn(64, 4), torch.zeros(64, dtype=torch.long)
-model = torch.nn.Linear(4, 1)
+model = torch.nn.Linear(4, 2)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for step in range(6):
     optimizer.zero_grad()
     torch.nn.functional.cross_entropy(model(x), y).backward()  # reported here
     optimizer.step()
```
"""

from __future__ import annotations

import math

from harness.guards.base import Guard, not_checked
from harness.runtime.events.steps import StepEnded, TrainingBegan, TrainingEnded
from harness.runtime.instrument.events import on

CONVERGED = 1e-2  # a loss that has come this low may round to zero
# A hinge loss is zero for a batch that meets its margin, and so is that of rewards which tie. Only a run counts.
IN_A_ROW, IN_A_ROW_AT_END = 20, 3
STEPS_TO_CONVERGE = 50  # in a longer gap, the loss may have come down unseen


class ZeroLoss(Guard):
    priority = -3
    _has_tripped = False

    @on(TrainingBegan)
    def reset(self, event: TrainingBegan) -> None:
        self._lowest, self._in_a_row, self._unseen_steps = math.inf, 0, 0
        self._is_resumed = event.first_step > 0

    @on(StepEnded)
    def follow(self, event: StepEnded) -> None:
        step = event.step
        if not any(share.micro_batches for share in step.shares):
            self.cannot_look(not_checked("no loss was seen"))
            return
        self.held()
        if any(share.loss for share in step.shares):
            self._lowest, self._in_a_row, self._unseen_steps = min(self._lowest, step.loss), 0, 0
            return
        # A policy gradient's loss is zero or negative by construction, and its gradient is not.
        if any(share.any_gradient for share in step.shares):
            self._lowest, self._in_a_row = 0.0, 0
        may_have_converged = self._lowest < CONVERGED or (self._is_resumed and self._lowest == math.inf)
        if not may_have_converged:
            self._in_a_row = 1 if step.gap else self._in_a_row + 1
            self._unseen_steps += step.gap
            self._judge(IN_A_ROW)

    @on(TrainingEnded)
    def end(self, event: TrainingEnded) -> None:
        self._judge(min(max(IN_A_ROW_AT_END, event.step.taken / 2), event.step.taken))

    def _judge(self, enough: float) -> None:
        if self._in_a_row < enough or self._has_tripped:
            return
        since = f", in the last {self._in_a_row} steps" if self._in_a_row > 1 else ""
        what = f"The loss is exactly zero, and so is every gradient{since}."
        if self._unseen_steps > STEPS_TO_CONVERGE:
            self.note(f"{what} That is harmless if it has come down to zero by learning.")
        else:
            self._has_tripped = True
            self.fault(
                f"{what} Usual causes: a mask or a weight of zero over the whole batch, a classifier with one class, "
                "rewards that always tie, or a NaN that was replaced with 0."
            )
