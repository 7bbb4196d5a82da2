"""The loss, a gradient, a trainable weight or the evaluation loss is NaN or infinite.

It also trips if every step of a run overflowed, and if a job that only predicts gets nothing but NaN from a model.
Under a gradient scaler, gradients may overflow, and so may two losses in a row, since those steps are skipped.

A job that takes gradients with `torch.func` and steps no optimizer cannot be followed. It is `unsupported`, unless its
last loss is not finite.

```diff
 import torch

 torch.manual_seed(0)
 model, x = torch.nn.Linear(4, 1), torch.randn(64, 4)
 is_known = x[:, :1] > 0
 optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
 for step in range(6):
     squares = (model(x) * is_known).square()
-    loss = squares.sqrt().mean()
+    loss = (squares + 1e-8).sqrt().mean()
     optimizer.zero_grad()
     loss.backward()  # reported here
     optimizer.step()
```
"""

from __future__ import annotations

import math

from harness.guards.base import Guard, some
from harness.runtime.events.steps import (
    Evaluated,
    JobEnded,
    Predicted,
    StepEnded,
    TrainingBegan,
    TrainingEnded,
    WeightsRead,
)
from harness.runtime.instrument.events import on
from harness.runtime.watch.subscriber import Subscriber

USUAL_CAUSES = "Usual causes: trainable weights in float16, a learning rate that is too high, or fp16 overflow."
# Under a gradient scaler, a step whose loss overflows is skipped and harms nothing. More in a row is no accident.
TOLERATED_OVERFLOWS = 2


class NonFinite(Guard):
    priority, reads_weights = -2, True
    _nan_prediction: Predicted | None = None

    @staticmethod
    def needs_under_torch() -> tuple[type[Subscriber], ...]:
        from harness.runtime.watch.torch.predictions import Predictions

        return (Predictions,)

    @on(TrainingBegan)
    def reset(self, event: TrainingBegan) -> None:
        self._in_a_row, self._has_learned = 0, event.first_step > 0

    @on(StepEnded, TrainingEnded, WeightsRead)
    def judge_weights(self, event: StepEnded | TrainingEnded | WeightsRead) -> None:
        self.held()
        if isinstance(event, TrainingEnded) and not self._has_learned:
            self.fault("The gradients overflowed in every step, so nothing was learned. Train for longer, or in bf16.")
        elif names := event.step.damaged:
            self.fault(f"Non-finite weights in {len(names)} trainable tensors, first {names[0]}. {USUAL_CAUSES}")
        if isinstance(event, StepEnded):
            self._judge_loss(event)

    def _judge_loss(self, event: StepEnded) -> None:
        step = event.step
        self._has_learned |= not step.skipped
        self._in_a_row = 0 if math.isfinite(step.loss) else 1 if step.gap else self._in_a_row + 1
        if self._in_a_row > (0 if step.scale is None else TOLERATED_OVERFLOWS):
            self.fault(f"The loss is {step.loss}. {USUAL_CAUSES}")
        elif step.scale is None and (names := some(name for share in step.shares for name in share.bad_gradients)):
            self.fault(
                f"The loss is finite, but the gradients of {names} are not. Usual causes: sqrt, log or a norm at "
                "zero, a NaN in the unused branch of `where`, or fp16 with no gradient scaler."
            )

    @on(Evaluated)
    def judge_evaluation(self, event: Evaluated) -> None:
        if not math.isfinite(event.loss):
            self.fault(f"The evaluation loss is {event.loss}. {USUAL_CAUSES}")
        elif not self.activity.steps:  # or else its state is that of the training
            self.held()

    @on(Predicted)
    def follow_predictions(self, event: Predicted) -> None:
        if event.is_all_nan:
            self._nan_prediction = event

    @on(JobEnded)
    def judge_a_job_without_steps(self, event: JobEnded) -> None:
        if self.activity.steps:
            return
        if not math.isfinite(self.activity.loss_without_step or 0):
            self.fault(f"The last loss is {self.activity.loss_without_step}. {USUAL_CAUSES}")
        elif found := self._nan_prediction:
            causes = "weights from a training that diverged, an input that is not finite, or an overflow in fp16"
            self.fault(f"{found.model} returns nothing but NaN. Usual causes: {causes}.", found.where)
