"""Imports are most of a small job."""

from __future__ import annotations

import gc
import importlib
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """A framework makes a million objects and next to no garbage. Looking for some takes a fifth of the import."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.enable()
