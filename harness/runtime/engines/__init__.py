"""The values of the `parallel` axis. Each file here is one engine, or one family of them, and lists its `ENGINES`.

The controller reads these files too, so they import a framework only inside the methods that need it.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING

from harness.protocol.observed import Observed
from harness.runtime.engines.base import Engine, is_a

SINGLE, DP, DDP, FSDP = "single", "dp", "ddp", "fsdp"

if TYPE_CHECKING:
    import torch


@functools.lru_cache(maxsize=None)
def every() -> dict[str, Engine]:
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    found = [engine for module in modules for engine in getattr(module, "ENGINES", ())]
    return {engine.name: engine for engine in sorted(found, key=_simplest_first)}


def named(name: str) -> Engine:
    return every()[name]


def recognise(model: torch.nn.Module) -> Observed:
    """The engine around the model that a step calls. torch.compile may wrap that in turn."""
    if is_a(model, "OptimizedModule"):
        return recognise(next(model.children()))
    found = (engine.recognise(model) for engine in every().values())
    return next(filter(None, found), None) or Observed(engine="none", parallel=SINGLE)


def _simplest_first(engine: Engine) -> tuple[bool, bool, str]:
    return engine.takes_ranks, engine.has_process_group, engine.name
