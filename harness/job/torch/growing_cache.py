"""A layer of transformers' cache that grows and shrinks in place. Its own copies every key and value for each token."""

from __future__ import annotations

import torch
from transformers.cache_utils import DynamicLayer

_SPARE_TOKENS = 32


class GrowingLayer(DynamicLayer):
    """`keys` and `values` are views of larger tensors, whose shape is rows, heads, tokens, numbers."""

    def __init__(self, rows: int, tokens: int, like: DynamicLayer) -> None:
        """Zeros, with the heads and the dtype of the layer `like`."""
        super().__init__()
        self.lazy_initialization(like.keys, like.values)
        self._stores = [_store(part, rows, tokens) for part in (like.keys, like.values)]
        self._show(rows, tokens)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, start = len(self.keys), self.get_seq_length()
        end = start + key_states.shape[2]
        if end > self._stores[0].shape[2]:
            self._stores = [_store(part, rows, end) for part in (self.keys, self.values)]
            self._write(0, self.keys, self.values)
        self._write(start, key_states, value_states)
        self._show(rows, end)
        return self.keys, self.values

    def keep(self, places: list[int]) -> None:
        """Row `places[n]` becomes row n. Only those that move are copied, and none may move to a row that is kept."""
        for store in self._stores:
            for new, old in enumerate(places):
                if new != old:
                    store[new] = store[old]
        self._show(len(places), self.get_seq_length())

    def _write(self, start: int, *parts: torch.Tensor) -> None:
        for store, part in zip(self._stores, parts):
            store[: len(part), :, start : start + part.shape[2]] = part

    def _show(self, rows: int, tokens: int) -> None:
        self.keys, self.values = (store[:rows, :, :tokens] for store in self._stores)


def _store(like: torch.Tensor, rows: int, tokens: int) -> torch.Tensor:
    return like.new_zeros(rows, like.shape[1], tokens + _SPARE_TOKENS, like.shape[3])
