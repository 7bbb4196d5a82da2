"""Follows gradients from each backward pass to the step that uses them, in a training's first steps.

There are too many ways to clear or change a gradient to hook them all. So a few of each optimizer's are read at every
event, and what happened in between is told from how they differ.
"""

from __future__ import annotations

import math
import weakref

import torch

from harness.runtime.events.gradients import (
    ChangeBegan,
    ClippingEnded,
    Gradient,
    GradientsAdded,
    GradientsClipped,
    GradientsUsed,
    Pass,
    Reading,
    UnscalingEnded,
)
from harness.runtime.events.steps import StepsWereSkipped
from harness.runtime.events.training import (
    BackwardBegan,
    BackwardEnded,
    ModelCalled,
    OptimizerMade,
    UpdateBegan,
    UpdateEnded,
)
from harness.runtime.instrument.events import on, publish
from harness.runtime.integrations.torch.gradients import GradientChanges
from harness.runtime.integrations.torch.tensors import can_gather, local_values, writes
from harness.runtime.watch.lines import own_calls, own_line
from harness.runtime.watch.subscriber import Subscriber
from harness.runtime.watch.torch.optimizers import held_by
from harness.runtime.watch.torch.samples import sizes, spread

_STEPS, _PASSES, _TRAININGS, _SAMPLED = 12, 256, 4, 16


class GradientFlow(Subscriber):
    needs = (GradientChanges,)

    def begin(self) -> None:
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._last_step = self._last_pass = self._trainings = self._passes_before_update = 0
        self.forget()

    @on(StepsWereSkipped)
    def forget(self, _: object = None) -> None:
        self._gradients: dict[int, Gradient] = {}
        self._pass: Pass | None = None
        self._reaches_input: bool | None = None
        self._downstream: set[int] = set()

    @property
    def _is_open(self) -> bool:
        return self.activity.steps < self._last_step and self.activity.backward_passes < self._last_pass

    @on(OptimizerMade)
    def open(self, event: OptimizerMade) -> None:
        if not self._is_open and self._trainings < _TRAININGS:
            self._trainings, self._gradients, self._optimizers = self._trainings + 1, {}, weakref.WeakSet()
            self._last_step, self._last_pass = self.activity.steps + _STEPS, self.activity.backward_passes + _PASSES
        self._optimizers.add(event.optimizer)

    @on(ModelCalled)
    def note_inputs(self, event: ModelCalled) -> None:
        if self._is_open and torch.is_grad_enabled():
            given = [each for each in (*event.arguments, *event.keywords.values()) if isinstance(each, torch.Tensor)]
            if self._reaches_input is None:
                self._reaches_input = any(each.requires_grad for each in given)
            if any(each.grad_fn for each in given):
                self._downstream.update(map(id, event.model.parameters()))

    @on(BackwardBegan)
    def begin_pass(self, event: BackwardBegan) -> None:
        if not self._is_open:
            return
        if event.is_engine or not all(map(can_gather, self.activity.models)):  # they keep gradients elsewhere
            self._last_step = 0
            return
        self._choose()
        self._catch_up()
        weights = sizes([found for each in self._gradients.values() if (found := each.parameter()) is not None])
        self._pass = Pass(own_calls(), float(event.divisor), weights, bool(self._reaches_input), self._downstream)
        self._reaches_input, self._downstream = None, set()

    @on(BackwardEnded)
    def end_pass(self, _: BackwardEnded) -> None:
        made, self._pass, clipped_at = self._pass, None, None
        if not made:
            return
        changed = self._changes()
        for each, before in changed.items():
            if not each.seen.size:
                each.empty()
                continue
            each.is_stale |= each.used_by is not None
            each.foreign = next((old for old in each.passes if old.is_used and old.calls != made.calls), each.foreign)
            if before.size and each.passes and each.passes[-1].calls == made.calls:
                clipped_at = clipped_at or each.clipped_at
            each.passes.append(made)
            each.used_by, each.scale, each.clipped_at = None, made.scale, None
        publish(GradientsAdded([each for each in changed if each.passes], clipped_at))

    @on(ChangeBegan)
    def begin_change(self, event: ChangeBegan) -> None:
        if self._is_open:
            self._catch_up()
            for each in self._of(event.unscaled) if event.unscaled else ():
                each.scale = 1.0

    @on(UnscalingEnded)
    def end_unscaling(self, _: UnscalingEnded) -> None:
        if self._is_open:
            self._changes()

    @on(ClippingEnded)
    def end_clipping(self, event: ClippingEnded) -> None:
        if not self._is_open:
            return
        cut = [each for each, before in self._changes().items() if each.seen.size != before.size and each.passes]
        for each in cut:
            each.clipped_at = own_line()
        is_waiting = any(each.passes or each.by_hand for each in self._gradients.values())
        found_any = is_waiting and (event.norm is None or float(local_values(event.norm)) != 0)
        publish(GradientsClipped(float(event.limit), cut, found_any))

    @on(UpdateBegan)
    def begin_update(self, event: UpdateBegan) -> None:
        self._passes_before_update = self.activity.backward_passes
        if self._is_open:
            self._optimizers.add(event.optimizer)
            self._catch_up()

    @on(UpdateEnded)
    def end_update(self, event: UpdateEnded) -> None:
        """Only here is it known whether the step ran its own backward passes, in a closure."""
        own = self._of(event.optimizer) if self._is_open else []
        if not own:
            return
        in_closure = self.activity.backward_passes - self._passes_before_update
        publish(GradientsUsed(event.optimizer, own, in_closure, event.skipped))
        for used in (made for each in own for made in each.passes):
            used.is_used = True
        self._changes()  # an optimizer may write to gradients, or clear them
        for each in own:
            each.empty()
            each.lost, each.by_hand, each.used_by = [], False, id(event.optimizer) if each.seen.size else None

    def _catch_up(self) -> None:
        """Accounts for what the job's own code has done since the last event."""
        for each, before in self._changes().items():
            if not each.seen.size:
                each.lost += each.passes if math.isfinite(before.size) else []
                each.empty()
            elif each.seen.address != before.address:
                each.by_hand, each.used_by, each.scale, each.is_stale = True, None, 1.0, False
            elif each.seen.size != before.size:
                each.by_hand, each.used_by, each.scale = True, None, 1.0

    def _changes(self) -> dict[Gradient, Reading]:
        """Reads every gradient. Returns those that differ, with what they were."""
        tensors = {each: getattr(each.parameter(), "grad", None) for each in self._gradients.values()}
        present = {each: tensor for each, tensor in tensors.items() if tensor is not None}
        now = {
            each: Reading(size, writes(tensor), 0 if tensor.is_sparse else local_values(tensor.detach()).data_ptr())
            for (each, tensor), size in zip(present.items(), sizes(list(present.values())))
        }
        changed = {each: each.seen for each in tensors if now.get(each, Reading()) != each.seen}
        for each in changed:
            each.seen = now.get(each, Reading())
        return changed

    def _choose(self) -> None:
        self._gradients = {key: each for key, each in self._gradients.items() if each.parameter() is not None}
        for group in (group for optimizer in self._optimizers for group in spread(optimizer.param_groups, 4)):
            for each in spread([each for each in group["params"] if each.requires_grad], _SAMPLED):
                self._gradients.setdefault(id(each), Gradient(weakref.ref(each)))

    def _of(self, optimizer: torch.optim.Optimizer) -> list[Gradient]:
        return [self._gradients[id(each)] for each in held_by(optimizer) if id(each) in self._gradients]
