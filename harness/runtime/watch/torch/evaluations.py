"""Tells evaluation from training by what happens to the rows and the gradients.

A model's calls from one place are an evaluation if they read a loader on which no backward pass follows, if the job
ends before another backward pass, or if the next steps neither repeat them nor train on their rows. Rollouts, targets
and pseudo-labels fail those tests: they come with every step, or their rows are trained on.
"""

from __future__ import annotations

import sys
import traceback
import weakref
from dataclasses import dataclass, field
from typing import Mapping, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer, swa_utils

from harness.runtime.events.loaders import BatchGiven, Pass
from harness.runtime.events.modes import ActiveLayers, Evaluated, TeacherCalled
from harness.runtime.events.steps import JobEnded, StepsWereSkipped
from harness.runtime.events.training import (
    BackwardBegan,
    BatchTaken,
    LoaderStarted,
    ModelCalled,
    OptimizerMade,
    TrainerBegan,
    TrainerEnded,
    UpdateEnded,
)
from harness.runtime.instrument.events import on, publish
from harness.runtime.integrations.torch.loaders import Passes
from harness.runtime.integrations.torch.module_calls import Listening
from harness.runtime.watch.lines import Calls, own_calls
from harness.runtime.watch.subscriber import Subscriber
from harness.runtime.watch.torch import layers, tensors
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.optimizers import held_by

_LOOKS, _MOST_SITES, _READ_CALLS, _READ_VALUES = 3, 256, 128, 256
_EARLY_STEPS = 64  # which are all watched closely


class _Input(NamedTuple):
    """A call's first tensor."""

    shape: tuple[int, ...]
    rows: tuple[float, ...]  # a weighted sum of each


@dataclass
class _Site:
    """One place's calls of one model, in one mode."""

    active: ActiveLayers
    has_gradients: bool
    first_step: int
    is_late: bool  # the model had been updated before the first
    serves_training: bool
    looks: int = 0
    has_fixed_inputs: bool = False
    inputs: list[_Input] = field(default_factory=list)  # of the last look


@dataclass
class _Run:
    """A site's calls since the last backward pass."""

    site: _Site
    model: weakref.ref[nn.Module]
    calls: Calls
    follows_evaluation: bool
    is_between_steps: bool  # of a Trainer, which makes all the calls that train inside its steps
    other_gradients: int
    inputs: list[_Input] = field(default_factory=list)
    feed: Pass | None = None
    fed: int = 0  # calls that had a batch of their own
    passes: int = 0
    updates: int = 0  # since its end
    trained: list[_Input] = field(default_factory=list)  # in those updates


class Evaluations(Subscriber):
    """Publishes `Evaluated` and `TeacherCalled`."""

    needs = (Passes, layers.Draws)

    def begin(self) -> None:
        self._sites: dict[tuple[int, bool, bool, Calls], _Site] = {}
        self._runs: dict[int, _Run] = {}  # by their sites
        self._doubtful: dict[int, _Run] = {}  # which the next two updates will explain
        self._feed: Pass | None = None  # that gave the last batch
        self._is_fed: set[int] = set()  # the sites that have had it
        self._evaluated: set[int] = set()  # models, since the last backward pass
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._collectors: set[Calls] = set()  # the lines whose rows were then trained on
        self._steps_before = 0  # the latest optimizer
        self._listening: Listening | None = None

    # While a Trainer trains, and after a scenario's has, nobody else listens to the calls of models.

    @on(TrainerBegan, TrainerEnded)
    def listen(self, event: object) -> None:
        self._listening = self._listening or Listening(self.boundary, self._called)

    @on(LoaderStarted)
    def loader_started(self, event: LoaderStarted) -> None:
        if self.activity.is_in_trainer:
            self.listen(event)

    @on(BatchTaken)
    def stop_listening(self, event: object) -> None:
        if self._listening:
            self._listening.remove()
            self._listening = None

    @on(ModelCalled)
    def model_called(self, event: ModelCalled) -> None:
        if self._listening:  # which has heard this call
            self.stop_listening(event)
        else:
            self._called(event.model, event.arguments, event.keywords)

    @on(BatchGiven)
    def batch_given(self, event: BatchGiven) -> None:
        self._feed, self._is_fed = event.run, set()

    def _called(self, model: nn.Module, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> None:
        model, calls = unwrapped(model), own_calls()
        key = id(model), model.training, torch.is_grad_enabled(), calls
        if key not in self._sites:
            if len(self._sites) >= _MOST_SITES or next(model.parameters(), None) is None:
                return
            self._sites[key] = self._new_site(model)
        site = self._sites[key]
        if site.has_gradients and (waiting := [each for each in self._doubtful.values() if each.model() is model]):
            given = _input_of(arguments, keywords)
            for each in waiting:
                each.trained += given[: _READ_CALLS - len(each.trained)]
        if site.serves_training:
            return
        if id(site) not in self._runs:
            site.looks += 1
            self._doubtful.pop(id(site), None)  # it comes with every step
            is_between_steps = self.activity.is_in_trainer and 0 < self.activity.steps < _EARLY_STEPS
            facts = id(model) in self._evaluated, is_between_steps, self.activity.other_gradients
            self._runs[id(site)] = _Run(site, weakref.ref(model), calls, *facts)
        run = self._runs[id(site)]
        if not model.training:
            self._evaluated.add(id(model))
        if self._feed and id(site) not in self._is_fed:
            self._is_fed.add(id(site))
            run.feed, run.fed, run.passes = self._feed, run.fed + 1, run.passes + (self._feed is not run.feed)
        is_worth_reading = site.active.names or not (model.training or run.feed)  # reading waits for the device
        if is_worth_reading and not site.has_gradients and site.looks <= _LOOKS and len(run.inputs) < _READ_CALLS:
            run.inputs += _input_of(arguments, keywords)

    def _new_site(self, model: nn.Module) -> _Site:
        found = {name: each for name, each in layers.with_modes(model).items() if each.training and model.training}
        statistics = list(map(layers.keeps_statistics, found.values()))
        active = ActiveLayers(tuple(found), any(statistics), not all(statistics))
        has_gradients = torch.is_grad_enabled() and any(each.requires_grad for each in model.parameters())
        is_late = self.activity.steps > self._steps_before
        codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        sets_statistics = getattr(swa_utils.update_bn, "__wrapped__", swa_utils.update_bn).__code__ in codes
        is_training = has_gradients and not is_late and (model.training or bool(self._optimizers))
        return _Site(active, has_gradients, self.activity.steps, is_late, sets_statistics or is_training)

    @on(OptimizerMade)
    def optimizer_made(self, event: OptimizerMade) -> None:
        self._feed = None
        self.conclude(event)
        self._optimizers.add(event.optimizer)
        self._steps_before = self.activity.steps

    @on(StepsWereSkipped)
    def forget(self, event: StepsWereSkipped) -> None:
        self._runs, self._doubtful, self._feed = {}, {}, None

    @on(BackwardBegan, JobEnded)
    def conclude(self, event: object) -> None:
        is_end, feed = isinstance(event, JobEnded), self._feed
        runs, self._runs, self._feed, self._evaluated = self._runs, {}, None, set()
        for run in runs.values():
            site, is_over = run.site, is_end or run.feed is not feed
            site.has_fixed_inputs |= run.inputs == site.inputs != []
            site.inputs = run.inputs
            if site.has_gradients and run.other_gradients != self.activity.other_gradients:
                continue
            has_read = run.feed and not run.feed.trains and (run.fed > 1 or run.feed.is_finished or is_end)
            if has_read and run.feed and (is_over or (run.feed.is_finished and not site.has_gradients)):
                if site.looks <= _LOOKS:
                    self._tell(run, run.feed, is_sure=True, is_end=is_end)
            elif site.has_gradients and not is_end:
                site.serves_training = isinstance(event, BackwardBegan)
            elif is_end or run.is_between_steps:
                # An agent's last actions come after its last update too.
                is_new = site.looks == 1 and run.calls[:1] not in self._collectors
                if is_new or run.is_between_steps or (site.is_late and site.has_fixed_inputs):
                    self._tell(run, None, is_sure=site.is_late, is_end=is_end)
            elif site.looks <= _LOOKS and (model := run.model()) is not None:
                self._doubtful[id(site)] = run
                is_in_each_step = site.looks == _LOOKS and self.activity.steps - site.first_step < _LOOKS
                if is_in_each_step and not self._trains(model):
                    publish(TeacherCalled(run.calls, site.active))

    @on(UpdateEnded)
    def updated(self, event: UpdateEnded) -> None:
        if self.activity.is_in_trainer and self.activity.steps < _EARLY_STEPS:
            self.listen(event)
        for key, run in list(self._doubtful.items()):
            run.updates += 1
            if run.updates < 2:
                continue
            del self._doubtful[key]
            rows, trained = ({row for each in side for row in each.rows} for side in (run.inputs, run.trained))
            is_many = len(run.inputs) > 2
            if rows & trained and len(rows & trained) >= min(len(rows), len(trained)) / 4:
                self._collectors.add(run.calls[:1])
            elif rows and trained and (is_many or run.site.is_late):
                is_like_training = is_many and run.inputs[0].shape in {each.shape for each in run.trained}
                self._tell(run, None, is_sure=is_like_training or run.site.has_fixed_inputs, is_end=False)

    def _tell(self, run: _Run, feed: Pass | None, is_sure: bool, is_end: bool) -> None:
        rows = [row for each in run.inputs for row in each.rows]
        repeats_rows = run.passes > 1 or 0 < len(set(rows)) <= len(rows) / 2
        model = run.model()
        # After the last step, it is all the same whether the model is the one that trained or a copy of it.
        is_trained = is_end or model is None or self._trains(model)
        active = run.site.active
        publish(Evaluated(model, run.calls, feed, is_sure, is_trained, active, repeats_rows, run.follows_evaluation))

    def _trains(self, model: nn.Module) -> bool:
        held = {id(each) for optimizer in self._optimizers for each in held_by(optimizer)}
        return any(id(each) in held if held else each.requires_grad for each in model.parameters())


def _input_of(arguments: tuple[object, ...], keywords: Mapping[str, object]) -> list[_Input]:
    """Empty if the call is given no plain tensor."""
    for each in (*arguments, *keywords.values()):
        if type(each) is torch.Tensor and each.ndim and each.numel() and tensors.is_dense(each):
            flat = each.detach().reshape(len(each) if each.ndim > 1 else 1, -1)[:_READ_VALUES]
            some = flat[:, :: flat.shape[1] // _READ_VALUES + 1].cpu().real.double()
            weights = torch.arange(1, some.shape[1] + 1, device="cpu").sqrt()
            return [_Input(tuple(each.shape), tuple((some * weights).sum(1).float().tolist()))]
    return []
