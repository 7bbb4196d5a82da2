"""The gradient scaler skips too many steps.

It trips after 10 skipped steps in a row, or a third of the last 50. A scaler starts high and halves its scale until the
gradients fit, so it may skip 39 steps at the start. Once its scale is down to 1, it may skip only 2. At the end of a
short run, the guard also trips if the last half was skipped, and at least 4 steps.

```diff precision=fp16
 import torch

 torch.manual_seed(0)
 model, x = torch.nn.Linear(4, 1), 100 * torch.randn(64, 4)
+x = x / x.std()
 optimizer = torch.optim.Adam(model.parameters())
 scaler = torch.amp.GradScaler("cpu", init_scale=1024)
 for step in range(6):
     with torch.autocast("cpu", torch.float16):
         loss = torch.nn.functional.mse_loss(model(x), x[:, :1])
     optimizer.zero_grad()
     scaler.scale(loss).backward()  # reported here
     scaler.step(optimizer)
     scaler.update()
```
"""

from __future__ import annotations

import collections

from harness.guards.base import Guard, not_needed, some
from harness.runtime.events.steps import StepEnded, TrainingBegan, TrainingEnded
from harness.runtime.instrument.events import on
from harness.runtime.watch.steps import Step

IN_A_ROW_AT_START, IN_A_ROW_LATER, IN_A_ROW_AT_END = 40, 10, 4
WINDOW = 50


class SkippedSteps(Guard):
    priority = -4

    @on(TrainingBegan)
    def reset(self, event: TrainingBegan) -> None:
        self._in_a_row = 0
        self._since_first_applied: collections.deque[bool] = collections.deque(maxlen=WINDOW)
        self._overflowed: list[str] = []

    @on(StepEnded)
    def follow(self, event: StepEnded) -> None:
        step, recent = event.step, self._since_first_applied
        if step.scale is None:
            self.cannot_look(not_needed("there is no gradient scaler"))
            return
        self.held()
        self._in_a_row = 0 if not step.skipped else 1 if step.gap else self._in_a_row + 1
        recent.extend([False] * min(step.gap, WINDOW))
        if recent or not step.skipped:
            recent.append(step.skipped)
        if not step.skipped:
            return
        self._overflowed = [name for share in step.shares for name in share.bad_gradients]
        is_at_floor = step.scale <= 1 and self._in_a_row > 2
        if is_at_floor or self._in_a_row >= (IN_A_ROW_LATER if recent else IN_A_ROW_AT_START):
            self._report(f"the last {self._in_a_row} steps", step)
        elif sum(recent) > WINDOW / 3:
            self._report(f"{sum(recent)} of the last {len(recent)} steps", step)

    @on(TrainingEnded)
    def end(self, event: TrainingEnded) -> None:
        if self._in_a_row >= max(IN_A_ROW_AT_END, event.step.taken / 2):
            self._report(f"the last {self._in_a_row} of {event.step.taken} steps", event.step)

    def _report(self, which: str, step: Step) -> None:
        where = f" The gradients of {some(self._overflowed)} overflow." if self._overflowed else ""
        self.fault(
            f"The gradient scaler skipped {which}, and its scale is down to {step.scale:g}.{where} Usual causes: a "
            "model that was trained in bf16 and overflows in fp16, or a learning rate that is too high. Train in bf16."
        )
