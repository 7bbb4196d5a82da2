"""Measures how fast each scheduler moves in the first updates, and watches the learning rate in all of them."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import lr_scheduler

from harness.runtime.integrations.torch.schedulers import parts_of, scheduler_base
from harness.runtime.watch import plans, source
from harness.runtime.watch.facts.schedule import Curve, Pace, Plan, Rate
from harness.runtime.watch.mentions import may_step_scheduler
from harness.runtime.watch.torch.curves import curve_of, position_of
from harness.runtime.watch.torch.following import follow, held_by, is_called_by_user, rate_of
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_UPDATES = 4  # that it takes to measure
_MOST_SCHEDULERS = 32
_NOTHING = 1e-6  # of the peak


@dataclass
class _Rates:
    """One optimizer's."""

    first: float
    calls: source.Calls
    peak: float = 0.0
    updates: int = 0
    zeros: int = 0  # in a row
    is_constant: bool = True


@dataclass(eq=False)
class _Track:
    """One scheduler's."""

    scheduler: weakref.ref[Any]
    optimizer: weakref.ref[Any]
    calls: source.Calls
    curve: Curve
    born_at: float  # its position
    start: float | None = None  # the same, at its first update
    updates: int = 0
    latest: float = 0  # and at its last
    positions: list[float] = field(default_factory=list)  # and at those in which it is measured
    loop: source.Lines | None = None  # the innermost around its updates
    per_update: float = 0
    per_epoch: float = 0  # how far it has moved outside that
    anchor: source.Calls | None = None  # of a backward pass
    levels: list[list[plans.Level]] = field(default_factory=list)  # there, after each update
    passes: list[list[int]] = field(default_factory=list)  # of the anchor, and all, in each update
    plan: Plan | None = None
    has_moved: bool = False
    has_pace: bool = False

    @property
    def where(self) -> str | None:
        return source.where(self.calls)

    def serves(self, optimizer: Any) -> bool:
        """A wrapper shares its groups with the optimizer inside."""
        own = getattr(self.optimizer(), "param_groups", ())
        return any(group is each for group in own[:1] for each in optimizer.param_groups)


class Schedules(Observer):
    guards = ("schedule",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._tracks: list[_Track] = []
        self._rates: weakref.WeakKeyDictionary[Any, _Rates] = weakref.WeakKeyDictionary()
        self._said: set[tuple[str | None, str | None]] = set()
        self._made = 0
        self._unmoved: list[tuple[_Track, _Rates]] = []
        for kind in (scheduler_base(), lr_scheduler.SequentialLR, lr_scheduler.ChainedScheduler):
            follow(self, kind, "__init__", after=self._scheduler_made)
            follow(self, kind, "step", after=self._stepped)
        follow(self, lr_scheduler.ReduceLROnPlateau, "__init__", after=self._scheduler_made)

    def _scheduler_made(self, _: None, scheduler: Any, *__: Any, **___: Any) -> None:
        self._made += 1
        if self._made <= _MOST_SCHEDULERS and hasattr(scheduler, "optimizer"):
            parts = set(map(id, parts_of(scheduler)[0]))
            self._tracks = [each for each in self._tracks if id(each.scheduler()) not in parts]
            references = weakref.ref(scheduler), weakref.ref(scheduler.optimizer)
            self._tracks.append(_Track(*references, source.own_calls(), curve_of(scheduler), position_of(scheduler)))
            self._say(Rate())

    def _stepped(self, _: None, scheduler: Any, *__: Any, **___: Any) -> None:
        for track in self._tracks:
            if track.scheduler() is scheduler:
                track.has_moved = True
                if track.loop and not track.has_pace and not track.loop.hold(source.own_calls()):
                    track.per_epoch = position_of(scheduler) - track.latest

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        for track in self._tracks:
            if track.plan is None and track.positions and len(track.levels) < _UPDATES - 1:
                calls = source.own_calls()
                track.anchor = calls if track.anchor is None else track.anchor
                if calls == track.anchor and len(track.levels) < len(track.positions):
                    track.levels.append(plans.levels(track.calls))
                    track.passes.append([0, 0])
                if track.passes:
                    track.passes[-1][0] += calls == track.anchor
                    track.passes[-1][1] += 1

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        if (rate := rate_of(optimizer)) is None:
            return
        if optimizer not in self._rates:
            self._rates[optimizer] = _Rates(rate, source.own_calls())
        rates = self._rates[optimizer]
        self._note_rate(rates, rate)
        tracks = [each for each in self._tracks if each.serves(optimizer)]
        for track in tracks:
            self._measure(track)
            if sum(each.has_moved and each.scheduler() is not None for each in tracks) <= 1:
                self._tell_pace(track)
        if rates.updates == _UPDATES and rates.is_constant:
            self._explain_constant(optimizer, rates, tracks)
        if rates.is_constant and rates.updates < 1000:
            self._look_for_copies(optimizer, rates, tracks)

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        """Loops differ in whether a skipped step counts, so the measuring starts again."""
        for track in self._tracks if skipped else ():
            if track.plan is None and track.serves(optimizer):
                track.positions, track.levels, track.passes = [], [], []

    def job_ended(self) -> None:
        for track in self._tracks:
            self._tell_pace(track)
        for optimizer, rates in list(self._rates.items()):
            if rates.is_constant:
                self._look_for_copies(optimizer, rates, [each for each in self._tracks if each.serves(optimizer)])
        for track, rates in self._unmoved:
            # A cell's loop is cut short, but what follows it in the same epoch still runs.
            if not track.has_moved and rates.is_constant and track.curve.name != "ReduceLROnPlateau":
                self._say(Rate("not yet stepped", track.where, track.curve.name, rates.first, rates.updates))

    def _note_rate(self, rates: _Rates, rate: float) -> None:
        rates.updates, rates.peak = rates.updates + 1, max(rates.peak, rate)
        rates.is_constant &= rate == rates.first
        rates.zeros = rates.zeros + 1 if rates.peak and rate <= _NOTHING * rates.peak else 0
        if rate < 0 and rates.zeros > 1:
            self._say(Rate("negative", source.where(rates.calls), rate=rate, updates=rates.zeros))
        # One of several optimizers may be halted on purpose.
        elif rates.zeros >= max(3, rates.updates / 4) and all(each.zeros for each in self._rates.values()):
            self._say(Rate("zero", source.where(rates.calls), rate=rate, updates=rates.zeros))

    def _measure(self, track: _Track) -> None:
        track.updates += 1
        if (scheduler := track.scheduler()) is None:
            return
        position = track.latest = position_of(scheduler)
        track.has_moved |= position != track.born_at
        if track.start is None:
            track.start = position
            track.loop = next((loop.lines for loop in source.running_loops()), None)
        if track.plan is not None:
            return
        track.positions.append(position)
        if len(track.positions) < _UPDATES:
            return
        track.curve, track.plan = curve_of(scheduler), Plan()
        if trainer := plans.library_trainer():
            track.plan = plans.of_trainer(trainer)
            configs = trainer.lr_scheduler_configs if _is_automatic(trainer) else ()
            if any(each.scheduler is scheduler and (each.interval, each.frequency) == ("epoch", 1) for each in configs):
                track.per_epoch = 1
        elif len(track.levels) == _UPDATES - 1:
            passes, all_passes = max(track.passes[:-1])  # an epoch's last update may have fewer
            track.plan = plans.of_loops(track.levels[-2], track.levels[-1], passes, all_passes)
        moves = [after - before for before, after in zip(track.positions, track.positions[1:])]
        track.per_update = max(moves) if min(moves) > 0 else 0

    def _tell_pace(self, track: _Track) -> None:
        if track.plan is None or track.has_pace or not (track.per_update or track.per_epoch > 0):
            return
        track.has_pace = True
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        if (track.start or 0) <= max(track.per_update, ranks):  # how much of a resumed run is left is not known
            per_epoch = 0 if track.per_update else track.per_epoch
            self.tell(Pace(track.curve, track.plan, track.per_update, per_epoch, ranks, track.where))

    def _explain_constant(self, optimizer: Any, rates: _Rates, tracks: list[_Track]) -> None:
        if not tracks or any(each.has_moved or each.curve.shape == "flat" or each.updates < 2 for each in tracks):
            return
        track, trainer = tracks[-1], plans.library_trainer()
        if trainer and not plans.is_lightning(trainer):  # it steps the one that it was given in every update
            is_left_out = track.curve.name != "ReduceLROnPlateau"
        elif trainer and _is_automatic(trainer):
            if any(config.scheduler is each.scheduler() for config in trainer.lr_scheduler_configs for each in tracks):
                return
            is_left_out = not trainer.lr_scheduler_configs
        else:
            is_left_out = bool(
                trainer or (track.loop and is_called_by_user("accelerate", "lightning", "lightning_fabric"))
            )
        is_dropped = all(each.scheduler() is None for each in tracks)
        if is_left_out and (is_dropped or not may_step_scheduler(each.calls for each in self._rates.values())):
            self._say(Rate("never stepped", track.where, track.curve.name, rates.first, rates.updates))
        elif is_left_out and not trainer:
            self._unmoved.append((track, rates))

    def _look_for_copies(self, optimizer: Any, rates: _Rates, tracks: list[_Track]) -> None:
        """For what keeps a rate constant although a scheduler is stepped."""
        used = [each for each in tracks if each.updates and each.calls == tracks[-1].calls]
        if len(used) > 2 and used[0].has_moved and used[0].curve.shape != "flat" and rates.updates > 2:
            self._say(Rate("made anew", used[0].where, used[0].curve.name, rates.first, rates.updates))
        if any(each.scheduler() is not None for each in tracks) or rates.updates < _UPDATES:
            return
        for track in self._tracks:
            if track.has_moved and track.curve.shape != "flat" and self._is_meant_for(track, optimizer):
                self._say(Rate("other optimizer", track.where, track.curve.name, rates.first, rates.updates))

    def _is_meant_for(self, track: _Track, optimizer: Any) -> bool:
        own = track.optimizer()
        if type(own) is not type(optimizer) or track.scheduler() is None:
            return False
        twins = [each for each in self._tracks if each.optimizer() is own and each.curve == track.curve]
        if len(twins) == 2 and track is twins[1] and twins[0].calls != track.calls and twins[0].scheduler():
            return twins[0].has_moved  # a line was copied for a second optimizer
        # A job may also copy the rate over from a scheduler's optimizer, which shows once that rate has changed.
        has_changed = rate_of(own) != self._rates[optimizer].first
        is_idle = not track.updates and has_changed
        return is_idle and not set(map(id, held_by(own))).isdisjoint(map(id, held_by(optimizer)))

    def _say(self, fact: Rate) -> None:
        if (fact.kind, fact.where) not in self._said:
            self._said.add((fact.kind, fact.where))
            self.tell(fact)


def _is_automatic(trainer: Any) -> bool:
    return plans.is_lightning(trainer) and trainer.lightning_module.automatic_optimization


OBSERVERS = [Schedules]
