"""Sees the signs of local SGD. It follows no collective, since torch.compile knows those by their identity."""

from __future__ import annotations

import functools
import sys
import weakref

import torch

from harness.runtime.events.ranks import AveragerMade, WeightAtLoaderStart, WeightUpdated
from harness.runtime.events.steps import TrainingBegan
from harness.runtime.events.training import LoaderStarted, UpdateBegan, UpdateEnded
from harness.runtime.instrument import events
from harness.runtime.instrument.events import on
from harness.runtime.instrument.imports import when_imported
from harness.runtime.watch.subscriber import Subscriber

_AVERAGERS = {
    "torch.distributed.algorithms.model_averaging.averagers": "ModelAverager",
    "accelerate.local_sgd": "LocalSGD",
}
_VALUES = 64


class Averaging(Subscriber):
    def begin(self) -> None:
        self._weight: weakref.ref[torch.nn.Parameter] | None = None
        self._before: torch.Tensor | None = None
        for module, name in _AVERAGERS.items():
            when_imported(module, functools.partial(self.boundary.call, self._follow, module, name))

    def _follow(self, module: str, name: str) -> None:
        def made(_: None, averager: object, /, *__: object, **___: object) -> AveragerMade | None:
            return AveragerMade() if getattr(averager, "enabled", True) else None

        self.boundary.follow(getattr(sys.modules[module], name), "__init__", events.publishing(after=made))

    @on(TrainingBegan)
    def forget(self, event: TrainingBegan) -> None:
        self._weight = None

    @on(UpdateBegan)
    def read_before(self, event: UpdateBegan) -> None:
        has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        if self.activity.is_in_trainer or not has_group:
            return
        if not self._weight:
            held = [each for group in event.optimizer.param_groups for each in group["params"]]
            plain = (each for each in reversed(held) if type(each) is torch.nn.Parameter and each.grad is not None)
            self._weight = next((weakref.ref(each) for each in plain if each.is_floating_point()), None)
        self._before = self._values()

    @on(UpdateEnded)
    def read_after(self, event: UpdateEnded) -> None:
        before, self._before = self._before, None
        if before is not None:
            after = self._values()
            events.publish(WeightUpdated(lambda: _read(before), lambda: _read(after), lambda: _read(self._values())))

    @on(LoaderStarted)
    def read_between_epochs(self, event: LoaderStarted) -> None:
        if values := _read(self._values()):
            events.publish(WeightAtLoaderStart(values))

    def _values(self) -> torch.Tensor | None:
        weight = self._weight() if self._weight else None
        return None if weight is None else weight.detach().flatten()[:_VALUES].clone()


def _read(values: torch.Tensor | None) -> tuple[float, ...]:
    return () if values is None else tuple(values.tolist())
