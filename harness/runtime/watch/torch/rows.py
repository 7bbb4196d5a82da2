"""Checksums of whole rows, from a batch or from where a dataset stores them."""

from __future__ import annotations

import gc
import zlib
from typing import Iterator, Mapping, Sequence, Sized, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset

from harness.runtime.watch.torch.datasets import stored_rows
from harness.runtime.watch.torch.tensors import thinned

Item = TypeVar("Item")
MOST_ROWS, _ROWS_AT_ONCE, _FEWEST_VALUES = 2048, 128, 4


def count(dataset: object) -> int:
    return len(dataset) if isinstance(dataset, Sized) else 0


def of_batch(batch: object) -> list[int]:
    """Empty unless its tensors are on the host, and agree on their count of rows."""
    parts = [each for each in _leaves(batch) if isinstance(each, torch.Tensor) and each.ndim]
    parts = [each for each in parts if each.device.type == "cpu" and each.layout == torch.strided]
    if len({len(each) for each in parts}) != 1:
        return []
    return [_checksum(row) for row in zip(*(each[:_ROWS_AT_ONCE] for each in parts))]


def of_dataset(dataset: Dataset[object], positions: Sequence[int], most: int = MOST_ROWS) -> list[int]:
    """From all over it. Empty if what it stores says too little, as do a label and a file's name in some folder."""
    chosen = [int(each) for each in positions[:: (len(positions) - 1) // most + 1]] if len(positions) else []
    found: list[int] = []
    for start in range(0, len(chosen), _ROWS_AT_ONCE):
        rows = stored_rows(dataset, chosen[start : start + _ROWS_AT_ONCE])
        if not found and not (rows and _is_telling(rows[0])):
            break
        found += map(_checksum, rows)
    return found


def in_whole(dataset: Dataset[object], positions: Sequence[int]) -> tuple[Dataset[object], Sequence[int]]:
    """The dataset beneath all subsets, and the positions there."""
    while isinstance(dataset, Subset) and type(dataset) is Subset:
        positions = np.asarray(dataset.indices)[np.asarray(positions, dtype=int)]
        dataset = dataset.dataset
    return dataset, positions


def others_like(dataset: Dataset[object]) -> list[Dataset[object]]:
    return [each for each in _instances(type(dataset)) if each is not dataset]


def has_loader(dataset: Dataset[object]) -> bool:
    return any(each.dataset is dataset for each in _instances(DataLoader) if hasattr(each, "dataset"))


def _instances(kind: type[Item]) -> list[Item]:
    """Each object of a class that is written in Python refers to that class."""
    found = gc.get_referrers(kind) if kind.__module__ != "builtins" else ()
    return [each for each in found if type(each) is kind]


def labels(dataset: Dataset[object]) -> list[int]:
    """From all over it, in its order. Empty unless each stored row has just one whole number that stands alone."""
    found = []
    for row in stored_rows(dataset, range(0, count(dataset), count(dataset) // _ROWS_AT_ONCE + 1)):
        parts = list(row.values() if isinstance(row, Mapping) else row if isinstance(row, tuple) else ())
        alone = [each.item() if getattr(each, "ndim", None) == 0 else each for each in parts]
        whole = [each for each in alone if type(each) is int]
        if len(whole) != 1:
            return []
        found += whole
    return found


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, (list, tuple)) and not (value and isinstance(value[0], (int, float))):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _is_telling(row: object) -> bool:
    def values(value: object) -> int:
        if isinstance(value, str):
            return _FEWEST_VALUES * (" " in value or value.startswith("/"))
        return int(np.prod(value.shape)) if hasattr(value, "shape") else len(value) if isinstance(value, list) else 0

    return max(map(values, _leaves(row)), default=0) >= _FEWEST_VALUES


def _checksum(row: object) -> int:
    found = 0
    for each in _leaves(row):
        if isinstance(each, torch.Tensor):
            each = thinned(each).real.double().numpy()
        if isinstance(each, np.ndarray):
            found = zlib.crc32(each.tobytes(), found)
        elif isinstance(each, (int, float, str, bytes, list, tuple, np.generic)):
            found = zlib.crc32(each if isinstance(each, bytes) else ascii(each).encode(), found)
    return found
