"""What a model's layers tell of themselves."""

from __future__ import annotations

import re
from typing import Any, Iterator

import torch

_RATE = re.compile(r"(\w*_)?(dropout(_p|_prob|_rate)?|drop_(prob|path|rate)|pdrop)")
_MOST_ITEMS = 256


def drops(layer: Any) -> bool:
    if re.search("Dropout|StochasticDepth", type(layer).__name__):
        return bool(vars(layer).get("p"))
    if isinstance(layer, torch.nn.RNNBase):
        return layer.dropout > 0 and layer.num_layers > 1
    # An attention layer keeps its rate as a number. So may a block that has a Dropout to do the work.
    has_rate = any(type(value) is float and value > 0 and _RATE.fullmatch(name) for name, value in vars(layer).items())
    return has_rate and not any("Dropout" in type(each).__name__ for each in layer.modules())


def keeps_statistics(layer: Any) -> bool:
    return bool(vars(layer).get("track_running_stats"))


def with_modes(model: Any) -> dict[str, Any]:
    """The layers that compute one thing in training and another in evaluation."""
    return {
        name or type(layer).__name__: layer
        for name, layer in model.named_modules()
        if drops(layer) or keeps_statistics(layer)
    }


def unregistered(model: Any) -> Iterator[tuple[str, Any]]:
    """The modules and tensors that its layers keep in plain attributes, lists and dictionaries."""
    usual = vars(torch.nn.Module())
    for prefix, layer in model.named_modules():
        for name, value in list(vars(layer).items()):
            if name not in usual:
                yield from ((f"{prefix}.{name}".lstrip("."), each) for each in _inside(value, depth=2))


def _inside(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, (torch.nn.Module, torch.Tensor)):
        yield value
    elif depth and type(value) in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _inside(each, depth - 1)
