"""The weights that `from_pretrained` did not find in its checkpoint, and so drew at random."""

from __future__ import annotations

import weakref
from typing import Any, Iterable

import torch

_drawn: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def remember(model: Any, names: Iterable[str]) -> None:
    """Only the matrices of layers. A bare model's pooler is often of no use to the job that loads it."""
    missing, is_bare = set(names), getattr(model, "base_model", model) is model
    for name, layer in model.named_modules():
        is_layer = isinstance(layer, (torch.nn.Linear, torch.nn.Embedding))
        if is_layer and f"{name}.weight" in missing and not (is_bare and "pooler" in name):
            _drawn[id(layer.weight)] = layer.weight


def forget(parameters: Iterable[Any]) -> None:
    for each in parameters:
        _drawn.pop(id(each), None)


def is_drawn(parameter: Any) -> bool:
    return id(parameter) in _drawn
