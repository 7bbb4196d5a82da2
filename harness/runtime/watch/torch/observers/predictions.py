"""Looks at what a job's models return before it has trained, since a job that only predicts has no loss to check."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from harness.runtime.integrations.torch.tensors import local_values
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.torch import module_calls
from harness.runtime.watch.torch.module_calls import Listening
from harness.runtime.watch.torch.observers.base import Observer
from harness.runtime.watch.torch.tensors import floats_in, thinned

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_CALLS = 8


class Predictions(Observer):
    guards = ("non_finite",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._calls = 0
        self._listening: Listening | None = None

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Any) -> None:
        if self._calls < _CALLS and not self.watcher.activity.meant_to_train and not self._listening:
            self._calls += 1
            self._listening = Listening(self.boundary, after=self._returned)

    def _returned(self, model: Any, _inputs: Any, output: Any) -> None:
        if module_calls.depth() or not self._listening:
            return
        self._listening.remove()
        self._listening, first = None, next(floats_in(output), None)
        if first is not None and first.numel() and not first.is_nested and thinned(local_values(first)).isnan().all():
            self.watcher.activity.nan_output = type(model).__name__, own_line()


OBSERVERS = [Predictions]
