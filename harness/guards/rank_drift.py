"""Ranks that should hold the same weights do not.

It does not look where each rank holds other weights: under FSDP, ZeRO-3, and tensor or pipeline parallelism. Buffers
are not watched. Ranks that were launched together and form no process group get a note.

Local SGD gets a note too. The guard knows it by an averager of torch or Accelerate, or by weights that come together
again. If all weights differ in a loop of your own, it therefore waits: for 100 steps and the first epoch, or until the
training ends. If you average by hand and less often than that, raise `train.max_steps` or turn the guard off.

```diff parallel=ddp
 import torch

 torch.distributed.init_process_group("gloo")
 torch.manual_seed(0)
 model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for x in torch.randn(96, 4)[torch.distributed.get_rank() :: 2].split(8):
-    prediction = model.module(x)
+    prediction = model(x)
     optimizer.zero_grad()
     torch.nn.functional.mse_loss(prediction, x[:, :1]).backward()  # reported here
     optimizer.step()
```
"""

from __future__ import annotations

import math
from statistics import fmean
from typing import Callable, NamedTuple

from harness.guards.base import Guard, Problem, not_needed, shared, some
from harness.runtime.events.ranks import AveragerMade, LaunchedWithoutGroup, WeightAtLoaderStart, WeightUpdated
from harness.runtime.events.steps import StepEnded, TrainingBegan, TrainingCrashed, TrainingEnded
from harness.runtime.instrument.events import on
from harness.runtime.watch.steps import Parameter, Step
from harness.runtime.watch.subscriber import Subscriber
from harness.runtime.watch.weights import STEPS_OF_PATIENCE, Parameters

USUAL_CAUSES = (
    "Usual causes: no DistributedDataParallel around the model, calling model.module or no_sync(), which skips the "
    "exchange of gradients, a tensor that was added or unfrozen after wrapping, a trainable layer that the loss does "
    "not use, or a learning rate or an update that differs by rank."
)


class Values(NamedTuple):
    """A few of one weight's, around an update."""

    before: tuple[float, ...]
    after: tuple[float, ...]
    between_epochs: tuple[tuple[int, int], ...] = ()  # the latest few: the step before, and a hash of the values


class RankDrift(Guard):
    priority, reads_weights = -6, True
    _averages = _may_average = False

    @staticmethod
    def needs_under_torch() -> tuple[type[Subscriber], ...]:
        from harness.runtime.integrations.torch.averaging import Averaging

        return (Averaging,)

    @on(TrainingBegan)
    def reset(self, event: TrainingBegan) -> None:
        self._drift: Problem | None = None  # as it was first seen
        self._first_epoch: int | None = None
        self._offset = event.first_step - self.activity.steps
        self._between_epochs: tuple[tuple[int, int], ...] = ()
        self._latest: list[tuple[float, ...]] = []  # each rank's values after the last update
        self._read_now: Callable[[], tuple[float, ...]] = tuple

    @on(LaunchedWithoutGroup)
    def note_no_group(self, event: LaunchedWithoutGroup) -> None:
        self.note(
            f"The job was launched on {event.ranks} ranks, but has no process group, so each rank trains a model of "
            "its own. Unless that is meant, call init_process_group, and wrap the model in DistributedDataParallel."
        )

    @on(AveragerMade)
    def allow_drift(self, event: AveragerMade) -> None:
        self._averages = True

    @on(WeightUpdated)
    def share_values(self, event: WeightUpdated) -> None:
        self._read_now = event.now
        self.later(lambda: self.share(Values(event.before(), event.after(), self._between_epochs)))

    @on(WeightAtLoaderStart)
    def keep_values(self, event: WeightAtLoaderStart) -> None:
        """In a long run, the ranks next compare their steps much later."""
        self._between_epochs = (*self._between_epochs[-15:], (self._offset + self.activity.steps, hash(event.values)))

    @on(StepEnded, TrainingEnded)
    def judge(self, event: StepEnded | TrainingEnded) -> None:
        step, is_end = event.step, isinstance(event, TrainingEnded)
        if step.is_partial:
            return
        if len(step.shares) == 1:
            self.cannot_look(not_needed("there is one rank"))
        elif not step.traits.is_replicated or _have_other_layouts(step):
            self.cannot_look(not_needed("each rank holds other weights"))
        else:
            self.held()
            self._averages |= self._ends_on_the_mean() if is_end else self._have_come_together(step)
            self._judge_drift(step, is_end)

    @on(TrainingCrashed)
    def stop_waiting(self, event: TrainingCrashed) -> None:
        if self._drift and not self._averages:
            self.fault(f"{self._drift.message} {USUAL_CAUSES}", self._drift.where, self._drift.step)

    def _judge_drift(self, step: Step, is_end: bool) -> None:
        if step.taken == 1:
            self._first_epoch = step.epoch
        if not self._drift:
            self._find_drift(step)
        if not self._drift:
            return
        what, since = self._drift.message, self._drift.step
        has_waited = step.taken >= STEPS_OF_PATIENCE
        is_due = has_waited and (step.epoch is None or step.epoch != self._first_epoch)
        if self._averages:
            self.note(f"{what} That is harmless in a job that averages them, as local SGD does.", step=since)
        elif is_end or is_due or not self._may_average:
            self.fault(f"{what} {USUAL_CAUSES}", step=since)
        elif has_waited:
            self.note(f"{what} That is a fault unless the job averages them by the end of its epoch.", step=since)

    def _find_drift(self, step: Step) -> None:
        for share, theirs in zip(step.shares[1:], step.parameters[1:]):
            both = _pairs(step.parameters[0], theirs)
            if apart := [name for name, (one, other) in both.items() if one.fingerprint != other.fingerprint]:
                what = f"The weights of ranks {step.shares[0].rank} and {share.rank} have drifted apart: {some(apart)}."
                self._drift = Problem(what, where=step.where, step=step.number)
                # Under local SGD no gradient is exchanged, so it is not a few tensors that drift.
                self._may_average = bool(self._latest) and 2 * len(apart) > sum(one.moved for one, _ in both.values())
                return

    def _have_come_together(self, step: Step) -> bool:
        values = [rank[-1] for rank in shared(step, Values) if rank]
        if len(values) < len(step.shares):
            return False
        were_apart, self._latest = len(set(self._latest)) > 1, [each.after for each in values]
        alike = set.intersection(*(set(each.between_epochs) for each in values))
        since = self._drift.step if self._drift else None
        were_alike = since is not None and any(number >= since for number, _ in alike)
        return were_apart and (were_alike or len({each.before for each in values}) == 1)

    def _ends_on_the_mean(self) -> bool:
        """To end with equal weights is not enough: every rank may have loaded the first one's checkpoint."""
        if len(set(self._latest)) < 2:
            return False
        pairs = list(zip(self._read_now(), map(fmean, zip(*self._latest))))
        spread = max(max(each) - min(each) for each in zip(*self._latest))
        return bool(pairs) and all(math.isclose(now, mean, abs_tol=spread / 100) for now, mean in pairs)


def _pairs(ours: Parameters, theirs: Parameters) -> dict[str, tuple[Parameter, Parameter]]:
    weights = (name for name, each in ours.items() if not (each.is_auxiliary or each.is_state))
    return {name: (ours[name], theirs[name]) for name in weights if name in theirs}


def _have_other_layouts(step: Step) -> bool:
    pairs = (pair for theirs in step.parameters[1:] for pair in _pairs(step.parameters[0], theirs).values())
    return any(one.layout != other.layout for one, other in pairs)
