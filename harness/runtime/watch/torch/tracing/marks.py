"""Remembers something of a tensor's memory, so that it holds for every view of it."""

from __future__ import annotations

from typing import Generic, TypeVar

import torch

from harness.runtime.integrations.torch.tensors import local_values

Mark = TypeVar("Mark")


class Marks(Generic[Mark]):
    def __init__(self) -> None:
        self._marks: dict[int, Mark] = {}

    def get(self, tensor: torch.Tensor) -> Mark | None:
        return self._marks.get(address(tensor))

    def set(self, tensor: torch.Tensor, mark: Mark | None) -> None:
        if mark is None:
            self._marks.pop(address(tensor), None)
        else:
            self._marks[address(tensor)] = mark


def address(tensor: torch.Tensor) -> int:
    values = local_values(tensor)
    return values.data_ptr() - int(values.storage_offset()) * values.element_size()
