"""What a model's layers tell of themselves."""

from __future__ import annotations

import inspect
import weakref
from typing import Iterator

import torch
from torch import nn

from harness.runtime.events.training import BackwardBegan, ModelCalled
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.module_calls import Listening
from harness.runtime.watch.lines import is_library_class
from harness.runtime.watch.subscriber import Subscriber
from harness.runtime.watch.torch import tensors
from harness.runtime.watch.torch.models import unwrapped

_DROPOUT_1D = getattr(nn, "Dropout1d", nn.Dropout)  # from torch 1.12
_DROPOUTS = (nn.Dropout, _DROPOUT_1D, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
_MOST_ITEMS = 256
_draws: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()  # in training mode


class Draws(Subscriber):
    """Notes whether a model's first call in training mode draws random numbers, which `with_modes` needs."""

    def begin(self) -> None:
        self._listening: Listening | None = None

    @on(ModelCalled)
    def model_called(self, event: ModelCalled) -> None:
        model = unwrapped(event.model)
        if not model.training or type(model).__hash__ is None or model in _draws:
            return
        self.stop(event)
        _draws[model], before, called = False, tensors.random_state(), weakref.ref(event.model)

        def after(module: nn.Module, *_: object) -> None:
            if module is called():
                _draws[unwrapped(module)] = tensors.random_state() != before
                self.stop(None)

        self._listening = Listening(self.boundary, after=after)

    @on(BackwardBegan)
    def stop(self, event: object) -> None:
        if self._listening:
            self._listening.remove()
            self._listening = None


def drops(layer: nn.Module) -> bool:
    """cuDNN's recurrent layers draw from torch's generator only once, so their settings must tell."""
    if isinstance(layer, nn.RNNBase):
        return layer.dropout > 0 and layer.num_layers > 1
    if isinstance(layer, _DROPOUTS):
        return bool(layer.p > 0)
    # A library's attention layer keeps its rate as a number.
    has_rate = any(type(value) is float and value > 0 and "drop" in name for name, value in vars(layer).items())
    return has_rate and is_library_class(type(layer)) and _reads_its_mode(layer)


def keeps_statistics(layer: nn.Module) -> bool:
    return bool(vars(layer).get("track_running_stats"))


def with_modes(model: nn.Module) -> dict[str, nn.Module]:
    """The layers that compute one thing in training and another in evaluation."""
    named = {name or type(layer).__name__: layer for name, layer in model.named_modules()}
    draws_otherwise = _draws.get(model) and not any(map(drops, named.values()))
    return {
        name: layer
        for name, layer in named.items()
        if drops(layer) or keeps_statistics(layer) or (draws_otherwise and _may_draw(layer))
    }


def _may_draw(layer: nn.Module) -> bool:
    return _reads_its_mode(layer) and not type(layer).__module__.startswith("torch.nn.")


def _reads_its_mode(layer: nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(layer).forward), "__code__", None)
    return bool(code and "training" in code.co_names)


def unregistered(model: nn.Module) -> Iterator[tuple[str, nn.Module | torch.Tensor]]:
    """The modules and tensors that its layers keep in plain attributes, lists and dictionaries."""
    usual = vars(torch.nn.Module())
    for prefix, layer in model.named_modules():
        for name, value in list(vars(layer).items()):
            if name not in usual:
                yield from ((f"{prefix}.{name}".lstrip("."), each) for each in _inside(value, depth=2))


def _inside(value: object, depth: int) -> Iterator[nn.Module | torch.Tensor]:
    if isinstance(value, (torch.nn.Module, torch.Tensor)):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)) and len(value) <= _MOST_ITEMS:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _inside(each, depth - 1)
