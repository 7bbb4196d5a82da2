"""The weights that `from_pretrained` did not find in its checkpoint, and so drew at random."""

from __future__ import annotations

import weakref

import torch

from harness.runtime.events.state import PretrainedEnded, StateLoaded
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.state import States
from harness.runtime.integrations.transformers.loads import PretrainedLoads
from harness.runtime.watch.subscriber import Subscriber

_drawn: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()


class Unloaded(Subscriber):
    needs = (States, PretrainedLoads)

    @on(PretrainedEnded)
    def remember(self, event: PretrainedEnded) -> None:
        """Only the matrices of layers. A bare model's pooler is often of no use to the job that loads it."""
        model, missing = event.model, {*event.missing, *event.mismatched}
        is_bare = getattr(model, "base_model", model) is model
        for name, layer in () if model is None else model.named_modules():
            is_layer = isinstance(layer, (torch.nn.Linear, torch.nn.Embedding))
            if is_layer and f"{name}.weight" in missing and not (is_bare and "pooler" in name):
                _drawn[id(layer.weight)] = layer.weight

    @on(StateLoaded)
    def forget(self, event: StateLoaded) -> None:
        missing = set(event.missing)
        for name, each in event.model.named_parameters(remove_duplicate=False) if _drawn else ():
            if name not in missing:
                _drawn.pop(id(each), None)


def is_drawn(parameter: torch.Tensor) -> bool:
    return id(parameter) in _drawn
