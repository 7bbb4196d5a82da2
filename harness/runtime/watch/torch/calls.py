"""A model's call, kept so that it can be read and made again."""

from __future__ import annotations

import copy
import inspect
import weakref
from typing import Any, Callable, Mapping, MutableMapping

import torch

from harness.runtime.watch.lines import own_line

Change = Callable[[str, Any], Any]  # is given each tensor with its name
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)


class Call:
    def __init__(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        self.model, self.where = weakref.ref(model), own_line()
        self.tensors: dict[str, Any] = {}
        self.is_plain = True  # it holds no object whose insides a call could change
        self.has_lists = False  # of numbers or texts, which may belong to the rows
        names = _positional_names(model)
        self._arguments = [(names[at] if at < len(names) else f"input {at}", each) for at, each in enumerate(arguments)]
        self._keywords = dict(keywords)
        kept, self._keywords = self.inputs(self._keep)
        self._arguments = [(name, each) for (name, _), each in zip(self._arguments, kept)]

    def inputs(self, change: Change) -> tuple[list[Any], dict[str, Any]]:
        return (
            [self._changed(name, each, change) for name, each in self._arguments],
            {name: self._changed(name, each, change) for name, each in self._keywords.items()},
        )

    def _keep(self, name: str, tensor: Any) -> Any:
        self.is_plain &= name not in self.tensors
        self.tensors[name] = tensor.detach() if tensor.is_floating_point() else tensor.detach().clone()
        return self.tensors[name]

    def _changed(self, name: str, value: Any, change: Change) -> Any:
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested:
            return change(name, value)
        if isinstance(value, MutableMapping) and type(value).__name__ in ("dict", "BatchEncoding", "BatchFeature"):
            copied = copy.copy(value)
            copied.update({key: self._changed(str(key), each, change) for key, each in value.items()})
            return copied
        if type(value) in (list, tuple):
            self.has_lists |= any(isinstance(each, (int, float, str)) for each in value)
            return type(value)(self._changed(f"{name}[{at}]", each, change) for at, each in enumerate(value))
        self.is_plain &= isinstance(value, _PLAIN)
        return value


def _positional_names(model: Any) -> list[str]:
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # peft's wrapper
    try:
        parameters = list(inspect.signature(type(inner).forward).parameters.values())[1:]
    except (TypeError, ValueError, AttributeError):
        return []
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
