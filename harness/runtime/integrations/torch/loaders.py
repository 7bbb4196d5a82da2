"""The reaches into torch's loaders, which have no hook for a batch or for a worker's work."""

from __future__ import annotations

import importlib
from typing import Any

from torch.utils.data import dataloader


def next_batch() -> tuple[type, str]:
    """A class, and the name of its method."""
    return dataloader._BaseDataLoaderIter, "__next__"


def fetch_rows() -> tuple[type, str]:
    return importlib.import_module("torch.utils.data._utils.fetch")._MapDatasetFetcher, "fetch"


def parts_of_stream(dataset: Any) -> int:
    """Into which `split_dataset_by_node` has divided a stream of the datasets library."""
    return int(getattr(getattr(dataset, "_distributed", None), "world_size", 1))
