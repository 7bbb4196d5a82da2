"""Guards find what goes wrong without raising. They know no framework and no loop. docs/guards.md describes each.

Each file is a family. Its `GUARDS` read steps or facts, and its `OTHERS` name those that are called in another way.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from types import ModuleType
from typing import Any

from harness.guards.old.base import FactGuard


def of_facts() -> list[type[FactGuard]]:
    return _of_kind(FactGuard)


def names() -> list[str]:
    return [guard.name for guard in of_facts()]


def _of_kind(kind: type) -> list[Any]:
    return [guard for family in _families() for guard in getattr(family, "GUARDS", ()) if issubclass(guard, kind)]


@functools.lru_cache(maxsize=None)
def _families() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
