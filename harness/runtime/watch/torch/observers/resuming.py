"""At an optimizer's first step: whether the job is resuming, and what it has left behind if so."""

from __future__ import annotations

import re
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import torch
from torch.optim import lr_scheduler

from harness.runtime.integrations.torch.schedulers import parts_of, scheduler_base
from harness.runtime.watch import plans
from harness.runtime.watch.facts.state import Resumption
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.torch.curves import curve_of, position_of
from harness.runtime.watch.torch.following import follow, has_moments, held_by, is_called_by_user
from harness.runtime.watch.torch.hooks import Scaler
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_COUNTER = re.compile(r"(?!.*(max|total|num|warm|best|per))\w*(epoch|step|iter)\w*", re.IGNORECASE)
_MOST_KEYS = 64


@dataclass
class _Checkpoint:
    """What the files that were read since the last step held, besides weights."""

    where: str | None
    counters: set[int]
    has_moments: bool = False
    position: float | None = None  # a scheduler's
    scale: float | None = None


@dataclass
class _Restored:
    """An optimizer's state."""

    where: str | None
    tensors: set[int]
    peaks: list[float | None]
    is_under_way: bool  # its schedule


class Resuming(Observer):
    guards = ("resumed_state",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._checkpoint: _Checkpoint | None = None
        self._weights_at: str | None = None  # the line of a load since the last step
        self._restored: dict[int, tuple[weakref.ref[Any], _Restored]] = {}
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._schedulers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._loaded: weakref.WeakSet[Any] = weakref.WeakSet()  # of those
        self._scalers: weakref.WeakSet[Any] = weakref.WeakSet()  # that are new
        self._since: int | None = None  # the steps that were taken before those two
        self._if_it_has_moments: Resumption | None = None
        follow(self, torch, "load", after=self._file_read)
        follow(self, torch.nn.Module, "load_state_dict", after=self._weights_loaded)
        follow(self, Scaler, "__init__", after=lambda _, made, *__, **___: self._scalers.add(made))
        follow(self, Scaler, "load_state_dict", after=lambda _, made, *__, **___: self._scalers.discard(made))
        for kind in (scheduler_base(), lr_scheduler.SequentialLR, lr_scheduler.ChainedScheduler):
            follow(self, kind, "__init__", after=self._scheduler_made)
            follow(self, kind, "load_state_dict", after=lambda _, made, *__, **___: self._loaded.add(made))

    def _scheduler_made(self, _: None, scheduler: Any, *__: Any, **___: Any) -> None:
        self._schedulers.add(scheduler)
        for part in parts_of(scheduler)[0]:
            self._schedulers.discard(part)

    def _weights_loaded(self, *_: Any, **__: Any) -> None:
        self._weights_at = self._weights_at or own_line()

    def _file_read(self, contents: Any, *_: Any, **__: Any) -> None:
        if not isinstance(contents, Mapping) or len(contents) > _MOST_KEYS:
            return
        found = self._checkpoint = self._checkpoint or _Checkpoint(own_line(), set())
        for name, value in contents.items():
            if type(value) is int and "last_epoch" not in contents and _COUNTER.fullmatch(str(name)):
                found.counters.add(value)
        for part in _mappings(contents, depth=2):
            found.has_moments |= "param_groups" in part and bool(part.get("state"))
            if isinstance(part.get("last_epoch"), int) and "_last_lr" in part:
                found.position = part["last_epoch"]
            if "growth_factor" in part and "scale" in part:
                found.scale = float(part["scale"])

    def optimizer_loaded(self, optimizer: Any) -> None:
        # Accelerate loads an optimizer's own empty state into it.
        if has_moments(optimizer) and optimizer not in self._stepped:
            groups = optimizer.param_groups
            is_under_way = any(
                float(each["lr"]) != float(each.get("initial_lr", each["lr"]))
                for each in groups
                if each.get("lr") is not None
            )
            peaks = [group.get("initial_lr") for group in groups]
            restored = _Restored(own_line(), set(map(id, held_by(optimizer))), peaks, is_under_way)
            self._restored[id(optimizer)] = weakref.ref(optimizer), restored

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        if optimizer in self._stepped or not type(optimizer).__module__.startswith(("torch.optim", "transformers")):
            return
        self._stepped.add(optimizer)
        reference, restored = self._restored.pop(id(optimizer), (lambda: None, None))
        schedulers = [each for each in self._schedulers if each.optimizer.param_groups is optimizer.param_groups]
        if restored and reference() is optimizer:
            self.tell(self._of_scheduler(restored, schedulers) or self._of_scaler(restored, scale) or Resumption())
        elif not optimizer.state:
            self._if_it_has_moments = self._of_optimizer(optimizer, schedulers)

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        if not skipped:
            fact, self._if_it_has_moments = self._if_it_has_moments, None
            if fact and has_moments(optimizer):
                self.tell(fact)

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        """A second optimizer takes its first step a little later than the first."""
        steps = self.watcher.activity.steps
        if self._checkpoint or self._weights_at:
            self._since = steps if self._since is None else self._since
            if steps > self._since + 1:
                self._checkpoint = self._weights_at = self._since = None
                self._scalers.clear()

    def _of_optimizer(self, optimizer: Any, schedulers: list[Any]) -> Resumption | None:
        held, found = set(map(id, held_by(optimizer))), self._checkpoint
        for _, restored in self._restored.values():
            if restored.tensors == held:
                return Resumption("discarded", restored.where)
        trainer = plans.library_trainer()
        if trainer and not plans.is_lightning(trainer):
            step = trainer.state.global_step
            has_scaler = trainer.accelerator.scaler is not None  # which may have skipped every step so far
            evidence = f"the Trainer goes on from step {step}"
            return Resumption("optimizer", own_line(), evidence) if step and not has_scaler else None
        if not (found and self._weights_at):
            return None
        if any(each in self._loaded and position_of(each) > 0 for each in schedulers):
            return Resumption("optimizer", found.where, "the scheduler is restored")
        starts = [level.start for level in plans.levels()]
        starts += [each.value for level in plans.levels() for each in level.counters.values() if each.value > 1]
        # A loop may count from a variable that is 1 in a new run.
        start = next((each for each in starts if each in found.counters - {0} or each - 1 in found.counters), 0)
        if start and (start > 1 or self.watcher.activity.steps or 0 in found.counters or found.has_moments):
            return Resumption("optimizer", found.where, f"the loop goes on from {start}")
        is_own = is_called_by_user("accelerate", "lightning", "lightning_fabric")
        return Resumption("unused optimizer", found.where) if found.has_moments and is_own else None

    def _of_scheduler(self, restored: _Restored, schedulers: list[Any]) -> Resumption | None:
        if not schedulers or any(each in self._loaded or position_of(each) > 1 for each in schedulers):
            return None
        saved = self._checkpoint.position if self._checkpoint else None
        scheduler = schedulers[0]
        curve = curve_of(scheduler)
        # One that multiplies the rate at each step goes on from the optimizer's, and one with a new peak is new.
        has_no_place = curve.shape == "flat" or curve.name in ("ExponentialLR", "MultiplicativeLR") or curve.span == 1
        is_new = list(getattr(scheduler, "base_lrs", restored.peaks)) != restored.peaks
        if has_no_place or is_new or position_of(scheduler) or not (restored.is_under_way or saved):
            return None
        return Resumption("scheduler", restored.where, f"{curve.name} starts again from 0")

    def _of_scaler(self, restored: _Restored, scale: Any) -> Resumption | None:
        if scale is None or not any(each.is_enabled() for each in self._scalers):
            return None
        saved = self._checkpoint.scale if self._checkpoint else None
        if saved is None:
            return Resumption("no scaler", restored.where)
        evidence = f"it was saved at {saved:g}, and starts at {float(scale):g}"
        return Resumption("scaler", restored.where, evidence) if saved != float(scale) else None


def _mappings(value: Any, depth: int) -> Iterator[Mapping[Any, Any]]:
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if depth and isinstance(value, (list, tuple)) and len(value) <= _MOST_KEYS:
        for each in value:
            yield from _mappings(each, depth - 1)


OBSERVERS = [Resuming]
