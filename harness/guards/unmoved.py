"""A tensor gets gradients and never changes, or the learning rate is 0 throughout.

If nothing moves at all, it trips from step 4 on. If only some tensors stay as they were, it waits 100 steps, or until
the end of a shorter run. These do not trip it: a warm-up, rounding that float32 master weights make up for, and a
gradient that comes only from another optimizer's loss.

```diff
 import torch

 torch.manual_seed(0)
 model, x = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 10)), torch.randn(64, 4)
-optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 model[1] = torch.nn.Linear(8, 1)
+optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for step in range(6):
     model.zero_grad()
     torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()  # reported here
     optimizer.step()
```
"""

from __future__ import annotations

from harness.guards.base import Guard, not_checked, some
from harness.runtime.events.steps import StepEnded, TrainingBegan, TrainingEnded
from harness.runtime.instrument.events import on
from harness.runtime.watch import weights
from harness.runtime.watch.steps import Parameter, Step, Traits
from harness.runtime.watch.weights import Parameters

TYPICAL_RATE = 1e-3  # for an update that is written by hand
ADAM_EPSILON = 1e-8
MARGIN = 8  # clipping and momentum make a real update smaller than its estimate
NOISE = 1e-4  # of the largest gradient. That of an attention key's bias is zero but for rounding


class Unmoved(Guard):
    priority, reads_weights = -7, True

    @on(TrainingBegan)
    def reset(self, event: TrainingBegan) -> None:
        self._rate, self._applied, self._is_warming_up = 0.0, 0, True

    @on(StepEnded)
    def follow(self, event: StepEnded) -> None:
        step = event.step
        if not step.skipped:
            rate = TYPICAL_RATE if step.learning_rate is None else step.learning_rate
            self._applied += 1
            self._is_warming_up = self._applied == 1 or rate > self._rate
            self._rate = max(self._rate, rate)
        if step.parameters or step.taken == 1:
            self._judge(step, is_end=False)

    @on(TrainingEnded)
    def end(self, event: TrainingEnded) -> None:
        self._judge(event.step, is_end=True)

    def _judge(self, step: Step, is_end: bool) -> None:
        parameters = weights.trainable(step)
        suspects = self._stuck(parameters, step.traits)
        if stuck := weights.overdue(suspects, parameters, step, is_end):
            what = f"{len(stuck)} of {len(parameters)} trainable tensors never moved in {step.taken} steps"
            self.fault(f"{what}: {some(stuck)}. {self._cause(parameters[stuck[0]], step.traits)}")
        elif suspects or not parameters:
            self.cannot_look(not_checked(weights.TOO_EARLY))
        elif any(each.moved for each in parameters.values()):
            self.held()
        else:
            self.cannot_look(not_checked("no step was large enough to move a weight"))

    def _stuck(self, parameters: Parameters, traits: Traits) -> list[str]:
        still = {name: each for name, each in parameters.items() if not each.moved}
        if not self._rate:
            return [] if self._is_warming_up else list(still)
        noise = NOISE * max((each.applied_gradient for each in parameters.values()), default=0)

        def is_excused(each: Parameter) -> bool:
            is_harmless = traits.has_master_weights if each.is_half else len(still) < len(parameters) / 2
            return self._rounds_away(each, traits) and (self._is_warming_up or is_harmless)

        return [name for name, each in still.items() if each.applied_gradient > noise and not is_excused(each)]

    def _rounds_away(self, parameter: Parameter, traits: Traits) -> bool:
        gradient = parameter.applied_gradient
        update = self._rate * (gradient / (gradient + ADAM_EPSILON) if traits.is_adaptive else gradient)
        return update < MARGIN * parameter.resolution

    def _cause(self, first: Parameter, traits: Traits) -> str:
        if not self._rate:
            return "The learning rate was 0 in every step. Check the schedule, and its number of steps."
        if not self._rounds_away(first, traits):
            return "Usual causes: the optimizer was made before them or without them, or something resets them."
        if first.is_half:
            return "Their updates round away in 16 bits. Keep what trains in float32, and leave the rest to autocast."
        return f"A learning rate of {self._rate:.2g} is too small to change them."
