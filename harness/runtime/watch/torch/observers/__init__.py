"""Each file here lists its `OBSERVERS`. A fault in one ends that one, and neither the job nor the others."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any, Callable

from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher


class Observers:
    def __init__(self, watcher: Watcher, is_on: Callable[[str], bool]) -> None:
        self.is_on = is_on
        self._working: list[Observer] = []
        for file in pkgutil.iter_modules(__path__):
            for kind in getattr(importlib.import_module(f"{__name__}.{file.name}"), "OBSERVERS", ()):
                if any(map(is_on, kind.guards)) and (made := watcher.boundary_of(kind).call(kind, watcher)):
                    self._working.append(made)

    def notify(self, method: str, *arguments: Any) -> None:
        for observer in self._working:
            if getattr(type(observer), method) is not getattr(Observer, method):
                observer.boundary.call(getattr(observer, method), *arguments)
