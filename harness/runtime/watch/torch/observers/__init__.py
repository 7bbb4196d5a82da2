"""Each file here lists its `OBSERVERS`. A fault in one ends that one, and neither the job nor the others."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any, Callable

from harness.runtime.events import training
from harness.runtime.instrument.events import publish
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_EVENTS: dict[str, Any] = {
    "trainer_began": training.TrainerBegan,
    "trainer_ended": training.TrainerEnded,
    "batch_taken": training.BatchTaken,
    "model_called": training.ModelCalled,
    "loader_started": training.LoaderStarted,
    "optimizer_made": training.OptimizerMade,
    "optimizer_loaded": training.OptimizerLoaded,
    "before_backward": training.BackwardBegan,
    "after_backward": training.BackwardEnded,
    "before_update": training.UpdateBegan,
    "after_update": training.UpdateEnded,
}


class Observers:
    def __init__(self, watcher: Watcher, is_on: Callable[[str], bool]) -> None:
        self.is_on = is_on
        self._working: list[Observer] = []
        for file in pkgutil.iter_modules(__path__):
            for kind in getattr(importlib.import_module(f"{__name__}.{file.name}"), "OBSERVERS", ()):
                if any(map(is_on, kind.guards)) and (made := watcher.boundary_of(kind).call(kind, watcher)):
                    self._working.append(made)

    def notify(self, method: str, *arguments: Any) -> None:
        if kind := _EVENTS.get(method):
            publish(
                kind(*arguments[:2], arguments[2] is not None) if kind is training.BackwardBegan else kind(*arguments)
            )
        for observer in self._working:
            if getattr(type(observer), method) is not getattr(Observer, method):
                observer.boundary.call(getattr(observer, method), *arguments)
