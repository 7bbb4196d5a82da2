"""Follows gradients from each backward pass to the step that uses them, in a training's first steps.

There are too many ways to clear or change a gradient to hook them all. So a few of each optimizer's are read at every
event, and what happened in between is told from how they differ.
"""

from __future__ import annotations

import collections
import math
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Iterator, Mapping, NamedTuple

import torch

from harness.runtime.integrations.torch.tensors import can_gather, local_values, writes
from harness.runtime.watch import source
from harness.runtime.watch.facts.update import Clipping, Exchanged, GradientUse
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.torch.following import follow, held_by, sample, sizes, spread
from harness.runtime.watch.torch.hooks import Scaler
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_STEPS, _PASSES, _TRAININGS, _WITNESSES = 12, 256, 4, 16
_ONLY_MEASURES = 1e4  # a limit that is there to get the norm returned


class _Reading(NamedTuple):
    size: float = 0.0
    writes: int = 0
    address: int = 0


@dataclass(eq=False)
class _Pass:
    calls: source.Calls
    scale: float
    weights: list[float]
    is_attack: bool  # it also finds the gradient of the model's input
    downstream: set[int]  # the parameters of models that were given another's output
    is_used: bool = False


@dataclass(eq=False)
class _Slot:
    """One parameter's gradient."""

    parameter: weakref.ref[Any]
    seen: _Reading = field(default_factory=_Reading)
    passes: list[_Pass] = field(default_factory=list)  # that are in it, and that its optimizer has not used
    lost: list[_Pass] = field(default_factory=list)  # since that optimizer's last step
    spent_by: int | None = None
    foreign: _Pass | None = None  # another optimizer's, to which a later one was added
    scale: float = 1.0
    clipped_at: str | None = None
    is_stale: bool = False
    by_hand: bool = False

    def empty(self) -> None:
        self.passes, self.spent_by, self.foreign, self.clipped_at = [], None, None, None
        self.scale, self.is_stale = 1.0, False


class GradientFlow(Observer):
    guards = ("update", "clipping")

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._slots: dict[int, _Slot] = {}
        self._known: weakref.WeakSet[Any] = weakref.WeakSet()
        self._last_step = self._last_pass = self._trainings = self._passes_in_update = 0
        self._pass: _Pass | None = None
        self._inputs_need_gradients: list[bool] = []
        self._downstream: set[int] = set()
        self._emptied: tuple[list[_Pass], GradientUse] | None = None
        self._idle_clip: Clipping | None = None
        self._has_clipped = False
        self._own_value: tuple[_Slot, float] | None = None
        self._times: collections.Counter[object] = collections.Counter()
        self._lost_before: dict[int, int] = {}
        follow(self, torch.nn.utils, "clip_grad_norm_", self._catch_up, self._clipped)
        follow(self, torch.nn.utils, "clip_grad_value_", self._catch_up, self._clipped)
        follow(self, Scaler, "unscale_", self._unscaling, self._unscaled)
        follow(self, Scaler, "step", self._unscaling)

    @property
    def _is_open(self) -> bool:
        activity = self.watcher.activity
        return activity.steps < self._last_step and activity.backward_passes < self._last_pass

    def optimizer_made(self, optimizer: Any) -> None:
        activity = self.watcher.activity
        if not self._is_open and self._trainings < _TRAININGS:
            self._trainings, self._slots, self._known = self._trainings + 1, {}, weakref.WeakSet()
            self._last_step, self._last_pass = activity.steps + _STEPS, activity.backward_passes + _PASSES
        self._known.add(optimizer)

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if self._is_open and torch.is_grad_enabled() and len(self._inputs_need_gradients) < _PASSES:
            given = [each for each in (*arguments, *keywords.values()) if isinstance(each, torch.Tensor)]
            self._inputs_need_gradients.append(any(each.requires_grad for each in given))
            if any(each.grad_fn for each in given):
                self._downstream.update(map(id, model.parameters()))

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        if not self._is_open:
            return
        if engine is not None or not all(map(can_gather, self.watcher.models)):  # they keep gradients elsewhere
            self._last_step = 0
            return
        self._choose_witnesses()
        self._catch_up()
        self._judge_emptied()
        weights = sizes([each for slot in self._slots.values() if (each := slot.parameter()) is not None])
        is_attack = any(self._inputs_need_gradients[:1])
        self._pass = _Pass(source.own_calls(), float(divisor), weights, is_attack, self._downstream)
        self._inputs_need_gradients, self._downstream = [], set()
        self._passes_in_update += 1

    def after_backward(self) -> None:
        made, self._pass = self._pass, None
        for slot, before in self._changes() if made else ():
            assert made
            if not slot.seen.size:
                slot.empty()
                continue
            slot.is_stale |= slot.spent_by is not None
            slot.foreign = next((old for old in slot.passes if old.is_used and old.calls != made.calls), slot.foreign)
            if slot.clipped_at and before.size and slot.passes and slot.passes[-1].calls == made.calls:
                self._seen(Clipping("partial", slot.clipped_at))
            slot.passes.append(made)
            slot.spent_by, slot.scale, slot.clipped_at = None, made.scale, None
        if made and torch.distributed.is_available() and torch.distributed.is_initialized():
            last = next((slot for slot in reversed(self._slots.values()) if slot.passes), None)
            self._own_value = (last, _first_value(last)) if last else None

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        self._passes_in_update = 0
        if self._is_open:
            self._known.add(optimizer)
            self._catch_up()
            own, self._own_value = self._own_value, None
            if own and own[0].by_hand and own[0].seen.size and self.watcher.activity.steps == 1:
                self.tell(Exchanged(own[1], _first_value(own[0])))

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        """Only here is it known whether the step ran its own backward passes, in a closure."""
        slots = self._slots_of(optimizer) if self._is_open else []
        if not slots:
            return
        self._seen(GradientUse(), needed=1)
        if not skipped:
            self._judge(optimizer, slots)
        for used in (each for slot in slots for each in slot.passes):
            used.is_used = True
        self._changes()  # an optimizer may write to gradients, or clear them
        for slot in slots:
            slot.empty()
            slot.lost, slot.by_hand, slot.spent_by = [], False, id(optimizer) if slot.seen.size else None

    def _judge(self, optimizer: Any, slots: list[_Slot]) -> None:
        filled = [slot for slot in slots if slot.seen.size]
        idle, self._idle_clip = self._idle_clip, None
        if not filled:
            if lost := [each for slot in slots for each in slot.lost]:
                self._emptied = lost, GradientUse("emptied", source.where(lost[-1].calls), other=own_line())
            return
        if idle and not self._has_clipped and all(slot.passes and not slot.by_hand for slot in filled):
            self._seen(idle)
        for fact in self._oddities(optimizer, filled):
            self._seen(fact)

    def _oddities(self, optimizer: Any, filled: list[_Slot]) -> Iterator[GradientUse]:
        line = own_line()
        if all(slot.spent_by is not None for slot in filled):
            yield GradientUse("repeated" if filled[0].spent_by == id(optimizer) else "shared", line)
        elif stale := [slot for slot in filled if slot.is_stale]:
            yield GradientUse("stale", line, () if len(stale) == len(filled) else self._names(stale))
        elif polluted := [slot for slot in filled if slot.foreign and not slot.by_hand]:
            other = polluted[0].foreign
            assert other
            is_critic = all(id(slot.parameter()) in other.downstream for slot in filled)
            yield GradientUse(
                "foreign" if is_critic else "mixed", line, self._names(polluted), other=source.where(other.calls)
            )
        if (scale := min(slot.scale for slot in filled)) > 1:
            yield GradientUse("scaled", line, amount=scale)
        count = self._lost_passes(filled)
        if count and count == self._lost_before.get(id(optimizer)):
            self._seen(GradientUse("lost", source.where(filled[0].passes[0].calls), amount=count), needed=1)
        self._lost_before[id(optimizer)] = count

    def _lost_passes(self, filled: list[_Slot]) -> int:
        """Sharpness-aware, adversarial and per-sample methods also clear gradients, but their passes are not alike."""
        if self._passes_in_update > 1 or any(slot.by_hand or not slot.passes for slot in filled):
            return 0
        every = [each for slot in filled for each in (*slot.lost, *slot.passes)]
        first = every[0]
        if any(each.is_used or each.is_attack or each.calls != first.calls for each in every):
            return 0
        return min(len(slot.lost) for slot in filled) if all(each.weights == first.weights for each in every) else 0

    def _judge_emptied(self) -> None:
        """Not at once, since another optimizer may still use those passes."""
        emptied, self._emptied = self._emptied, None
        if emptied and not any(each.is_used for each in emptied[0]):
            self._seen(emptied[1])

    def _clipped(self, norm: Any, *arguments: Any, **keywords: Any) -> None:
        if not self._is_open:
            return
        limit = float(arguments[1] if len(arguments) > 1 else keywords.get("max_norm", keywords.get("clip_value", 0)))
        self._seen(Clipping(), needed=1)
        cut = [slot for slot, before in self._changes() if slot.seen.size != before.size and slot.passes]
        for slot in cut:
            slot.clipped_at = own_line()
        # A job may multiply its limit by the scale.
        if cut and (scale := min(slot.scale for slot in cut)) > max(100 * limit, 1):
            self._seen(Clipping("scaled", own_line(), limit, scale), needed=1)
        has_work = any(slot.passes or slot.by_hand for slot in self._slots.values())
        if has_work and (norm is None or float(local_values(norm)) != 0):
            self._has_clipped = True
        elif limit < _ONLY_MEASURES:
            self._idle_clip = Clipping("idle", own_line(), limit)

    def _unscaling(self, _scaler: Any, optimizer: Any, *_: Any, **__: Any) -> None:
        if self._is_open:
            self._catch_up()
            for slot in self._slots_of(optimizer):
                slot.scale = 1.0

    def _unscaled(self, *_: Any, **__: Any) -> None:
        if self._is_open:
            self._changes()

    def _catch_up(self, *_: Any, **__: Any) -> None:
        """With what the job's own code has done since the last event."""
        for slot, before in self._changes() if self._is_open else ():
            if not slot.seen.size:
                slot.lost += slot.passes if math.isfinite(before.size) else []
                slot.empty()
            elif slot.seen.address != before.address:
                slot.by_hand, slot.spent_by, slot.scale, slot.is_stale = True, None, 1.0, False
            elif slot.seen.size != before.size:
                slot.by_hand, slot.spent_by, slot.scale = True, None, 1.0

    def _changes(self) -> list[tuple[_Slot, _Reading]]:
        """Reads every slot. Returns those that differ, with what they were."""
        gradients = {slot: getattr(slot.parameter(), "grad", None) for slot in self._slots.values()}
        present = {slot: each for slot, each in gradients.items() if each is not None}
        found = dict(zip(present, sizes(list(present.values()))))
        changed = []
        for slot, each in gradients.items():
            now = _Reading(found[slot], writes(each), _address(each)) if slot in found else _Reading()
            if now != slot.seen:
                changed.append((slot, slot.seen))
                slot.seen = now
        return changed

    def _choose_witnesses(self) -> None:
        self._slots = {key: slot for key, slot in self._slots.items() if slot.parameter() is not None}
        for group in (group for optimizer in self._known for group in spread(optimizer.param_groups, 4)):
            for each in spread([each for each in group["params"] if each.requires_grad], _WITNESSES):
                self._slots.setdefault(id(each), _Slot(weakref.ref(each)))

    def _slots_of(self, optimizer: Any) -> list[_Slot]:
        return [self._slots[id(each)] for each in held_by(optimizer) if id(each) in self._slots]

    def _names(self, slots: list[_Slot]) -> tuple[str, ...]:
        return tuple(sorted(self.watcher.models.names_of(slot.parameter() for slot in slots)))

    def _seen(self, fact: GradientUse | Clipping, needed: int = 2) -> None:
        """What happens once may be a warm-up pass, or a batch that was set aside."""
        key = type(fact), fact.kind, fact.where
        self._times[key] += 1
        if self._times[key] == needed:
            self.tell(fact)


def _address(gradient: Any) -> int:
    return 0 if gradient.is_sparse else local_values(gradient.detach()).data_ptr()


def _first_value(slot: _Slot) -> float:
    gradient = getattr(slot.parameter(), "grad", None)
    return 0.0 if gradient is None else float(sample(gradient)[:1].sum())


OBSERVERS = [GradientFlow]
