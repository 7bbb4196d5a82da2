"""Looks at what a job's models return before it has trained, since a job that only predicts has no loss to check."""

from __future__ import annotations

import torch

from harness.runtime.events.steps import Predicted
from harness.runtime.events.training import ModelCalled
from harness.runtime.instrument.events import on, publish
from harness.runtime.integrations.torch import module_calls
from harness.runtime.integrations.torch.module_calls import Listening
from harness.runtime.integrations.torch.tensors import local_values
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.subscriber import Subscriber
from harness.runtime.watch.torch.tensors import floats_in, thinned

_CALLS = 8


class Predictions(Subscriber):
    def begin(self) -> None:
        self._calls = 0
        self._listening: Listening | None = None

    @on(ModelCalled)
    def await_output(self, event: ModelCalled) -> None:
        if self._calls < _CALLS and not self.activity.meant_to_train and not self._listening:
            self._calls += 1
            self._listening = Listening(self.boundary, after=self._returned)

    def _returned(self, model: torch.nn.Module, _inputs: object, output: object) -> None:
        if module_calls.depth() or not self._listening:
            return
        self._listening.remove()
        self._listening, first = None, next(floats_in(output), None)
        if first is not None and first.numel() and not first.is_nested:
            publish(Predicted(type(model).__name__, bool(thinned(local_values(first)).isnan().all()), own_line()))
