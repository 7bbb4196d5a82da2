"""The random generators of Python, NumPy and torch, behind one face."""

from __future__ import annotations

import pickle
import random
import zlib
from types import FunctionType
from typing import Any, Iterator

import numpy as np
import torch

KINDS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_MOST_HOLDERS = 32


def shared(on_gpu: bool = True) -> dict[str, Any]:
    """Those that a draw uses when it names none."""
    found = {"random": random, "numpy.random": np.random, "torch": torch.default_generator}
    if on_gpu and torch.cuda.is_initialized():
        found.update({f"torch.cuda {number}": each for number, each in enumerate(torch.cuda.default_generators)})
    return found


def is_generator(value: object) -> bool:
    return issubclass(type(value), KINDS) and not issubclass(type(value), random.SystemRandom)


def state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def position(generator: Any) -> int:
    """A checksum that changes with every draw."""
    now = state(generator)
    return zlib.crc32(now.numpy().tobytes() if isinstance(now, torch.Tensor) else pickle.dumps(now))


def stream(generator: Any) -> int:
    """A checksum that two share if they were seeded alike, though one has drawn a few numbers more."""
    if isinstance(generator, torch.Generator):
        return int(generator.initial_seed())
    now = state(generator)
    if isinstance(now, dict):
        return now["state"]["inc"] if "inc" in now["state"] else position(generator)
    return zlib.crc32(np.asarray(now[1][:624]).tobytes())  # the Mersenne Twister's key, without the place in it


def position_of_torch() -> int:
    return hash(tuple(position(each) for name, each in shared().items() if name.startswith("torch")))


def of_dataset(dataset: object) -> Iterator[tuple[str, object]]:
    """Those that its rows may draw from: the shared ones, and those of the datasets and transforms inside it."""
    yield from shared(on_gpu=False).items()
    holders = [dataset]
    for holder in holders:
        methods = (holder, getattr(type(holder), "__getitem__", None), type(holder).__call__)
        functions = [each for each in methods if isinstance(each, FunctionType)]
        used = {name: each.__globals__.get(name) for each in functions for name in each.__code__.co_names}
        for name, each in {**used, **getattr(holder, "__dict__", {})}.items():
            if is_generator(each):
                yield name, each
            elif len(holders) < _MOST_HOLDERS:
                parts = each[:_MOST_HOLDERS] if type(each) in (list, tuple) else [each]
                holders += [part for part in parts if _may_draw(part) and id(part) not in map(id, holders)]


def _may_draw(value: object) -> bool:
    return isinstance(value, torch.utils.data.Dataset) or (callable(value) and not isinstance(value, type))
