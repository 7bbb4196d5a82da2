"""A model's call, kept so that it can be read and made again."""

from __future__ import annotations

import collections
import copy
import inspect
import weakref
from typing import Callable, Mapping

import torch

from harness.runtime.watch.lines import own_line

Change = Callable[[str, torch.Tensor], torch.Tensor]  # is given each tensor with its name
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)


class Call:
    def __init__(self, model: torch.nn.Module, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> None:
        self.model, self.where = weakref.ref(model), own_line()
        self.tensors: dict[str, torch.Tensor] = {}
        self.embedded: set[str] = set()  # those that an embedding was seen to look up
        self.is_plain = True  # it holds no object whose insides a call could change
        self.has_lists = False  # of numbers or texts, which may belong to the rows
        self._addresses: dict[int, str] = {}
        names = _positional_names(model)
        self._names = [names[at] if at < len(names) else f"input {at}" for at in range(len(arguments))]
        self._arguments, self._keywords = list(arguments), dict(keywords)
        self._arguments, self._keywords = self.inputs(self._keep)

    def inputs(self, change: Change) -> tuple[list[object], dict[str, object]]:
        return (
            [self._changed(name, each, change) for name, each in zip(self._names, self._arguments)],
            {name: self._changed(name, each, change) for name, each in self._keywords.items()},
        )

    def note_lookup(self, indices: torch.Tensor) -> None:
        if type(indices) is torch.Tensor and not indices.is_nested and indices.data_ptr() in self._addresses:
            self.embedded.add(self._addresses[indices.data_ptr()])

    def _keep(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        self.is_plain &= name not in self.tensors
        self._addresses.setdefault(tensor.data_ptr(), name)
        self.tensors[name] = tensor.detach() if tensor.is_floating_point() else tensor.detach().clone()
        return self.tensors[name]

    def _changed(self, name: str, value: object, change: Change) -> object:
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested:
            return change(name, value)
        if type(value) is dict or isinstance(value, collections.UserDict):  # as a tokenizer returns
            copied = copy.copy(value)
            copied.update({key: self._changed(str(key), each, change) for key, each in value.items()})
            return copied
        if type(value) is list or type(value) is tuple:
            self.has_lists |= any(isinstance(each, (int, float, str)) for each in value)
            return type(value)(self._changed(f"{name}[{at}]", each, change) for at, each in enumerate(value))
        self.is_plain &= isinstance(value, _PLAIN)
        return value


def _positional_names(model: torch.nn.Module) -> list[str]:
    inner = getattr(model, "get_base_model", lambda: model)()  # peft's wrapper
    try:
        parameters = list(inspect.signature(type(inner).forward).parameters.values())[1:]
    except (TypeError, ValueError, AttributeError):
        return []
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
