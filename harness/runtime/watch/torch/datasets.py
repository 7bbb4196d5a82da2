"""Tells whether ranks hold the same dataset. Only stored rows are read, so none of the user's code runs."""

from __future__ import annotations

import sys
import zlib
from typing import Any, Iterator, Mapping

import numpy as np
import torch
from torch.utils.data import DistributedSampler, Subset, TensorDataset

from harness.runtime.watch.steps import Dataset

_ROWS, _VALUES_OF_A_ROW = 2048, 64
_STORED = (list, tuple, range, np.ndarray, torch.Tensor)


def summary(loader: torch.utils.data.DataLoader[object]) -> Dataset | None:
    """None unless a sampler divides it among the ranks."""
    samplers = (loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None))
    if not any(isinstance(each, DistributedSampler) or type(each).__name__ == "BatchSamplerShard" for each in samplers):
        return None
    rows = [tuple(_values(row))[:_VALUES_OF_A_ROW] for row in stored_rows(loader.dataset)]
    tokens = [value for row in rows for value in row if isinstance(value, int)]
    numbers: dict[int, int] = {}
    pattern = [numbers.setdefault(token, len(numbers)) for token in tokens]
    is_text = 2 < len(numbers) < len(tokens) / 2
    return Dataset(tuple(map(_checksum, rows)), _checksum(pattern) if is_text else None) if any(rows) else None


def stored_rows(dataset: Any, positions: Any = None) -> list[Any]:
    if not hasattr(dataset, "__len__"):
        return []
    positions = range(min(len(dataset), _ROWS)) if positions is None else positions
    if isinstance(dataset, Subset):
        inner = [int(dataset.indices[each]) for each in positions]
        return stored_rows(dataset.dataset, inner) or inner
    if isinstance(dataset, _STORED) or type(dataset) is TensorDataset:
        return [dataset[each] for each in positions]
    if hasattr(sys.modules.get("datasets"), "Dataset") and isinstance(dataset, sys.modules["datasets"].Dataset):
        table = dataset.with_format("arrow")[list(positions)]  # as it is stored: no transform, and no image decoded
        return table.to_pylist()
    held = [each for each in getattr(dataset, "__dict__", {}).values() if isinstance(each, (*_STORED, Subset))]
    columns = [stored_rows(each, positions) for each in held if getattr(each, "ndim", 1) and len(each) == len(dataset)]
    return list(zip(*columns))


def _values(row: Any) -> Iterator[Any]:
    if isinstance(row, (np.ndarray, np.generic, torch.Tensor)):
        flat = row.reshape(-1)
        yield from flat[:: max(len(flat) // _VALUES_OF_A_ROW, 1)][:_VALUES_OF_A_ROW].tolist()
    elif isinstance(row, (Mapping, list, tuple)):
        for each in list(row.values() if isinstance(row, Mapping) else row)[:_VALUES_OF_A_ROW]:
            yield from _values(each)
    elif isinstance(row, (int, float, str, bytes)):
        yield row


def _checksum(values: Any) -> int:
    return zlib.crc32(ascii(values).encode())
