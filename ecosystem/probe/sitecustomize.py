"""For a program that sets no seed or saves no weights. It is on the path of both runs, and imports no framework.

It seeds `random`, NumPy and torch as each is imported. After each optimizer step, it leaves a hash of the weights and
one of torch's random state in steps/.
"""

from __future__ import annotations

import atexit
import hashlib
import importlib.util
import itertools
import os
import random
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer

_FOLDER = Path(os.environ["ECOSYSTEM_STEPS"])
_hashes: list[str] = []


def _hash(tensors: list[Tensor]) -> str:
    total = hashlib.sha256()
    for tensor in tensors:
        total.update(tensor.detach().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy())
    return total.hexdigest()


def _after_step(optimizer: Optimizer, *_: object) -> None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    _hashes.append(f"{_hash(weights)} {_hash([sys.modules['torch'].get_rng_state()])}")


def _write() -> None:
    if _hashes:
        _FOLDER.mkdir(exist_ok=True)
        with (_FOLDER / f"rank{os.environ.get('RANK') or os.environ.get('LOCAL_RANK', 0)}.txt").open("a") as file:
            file.writelines(f"step {number} {each}\n" for number, each in enumerate(_hashes, 1))


def _in_forked_rank(_torch: ModuleType) -> None:
    """It has its parent's hashes, and never comes to interpreter exit."""
    _hashes.clear()
    atexit.unregister(_write)
    sys.modules["multiprocessing.util"].Finalize(None, _write, exitpriority=0)


def _prepare(module: ModuleType) -> None:
    if module.__name__ == "torch":
        module.manual_seed(0)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_after_step)
        atexit.register(_write)
        importlib.import_module("multiprocessing.util").register_after_fork(module, _in_forked_rank)
    else:
        module.seed(0)
        usual, seeds = module.default_rng, itertools.count()
        vars(module)["default_rng"] = lambda seed=None: usual(next(seeds) if seed is None else seed)


class _Finder:
    def __init__(self) -> None:
        self._waiting = {"torch", "numpy.random"}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        self._waiting.remove(name)  # while the other finders are asked
        spec = importlib.util.find_spec(name)
        self._waiting.add(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _prepare(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


random.seed(0)
sys.meta_path.insert(0, _Finder())
