"""The reach into Python's imports, which have no public way to say that a module is still running, or has ended."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable


def is_running(module: ModuleType) -> bool:
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def when_ended(module: ModuleType, action: Callable[[], object]) -> None:
    """Well or badly. Python then takes back a flag on the module's spec."""
    spec: Any = module.__spec__
    usual: Any = type(spec)

    class Telling(usual):
        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if name == "_initializing" and not value and spec.__class__ is Telling:
                spec.__class__ = usual
                action()

    spec.__class__ = Telling
