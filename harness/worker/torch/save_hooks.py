"""Tells the `reload` guard of each save, be it Trainer's `save_model` or any model's `save_pretrained`."""

from __future__ import annotations

import functools
import sys
import weakref
from pathlib import Path
from typing import Any, Callable

from transformers import PreTrainedModel

from harness.worker.guards.saved import Check, Saves, check_from
from harness.worker.torch import adapter
from harness.worker.torch.saved import Snapshot


class SaveHooks:
    """They outlive the Trainer, and so hold neither it nor its model."""

    _current: SaveHooks | None = None

    def __init__(self, saves: Saves, is_main: bool) -> None:
        self._saves, self._is_main = saves, is_main
        self._trained: Callable[[], Any] = lambda: None
        self._gathered: Check | None = None
        self._step: int | None = None  # None while training, whose saves are checkpoints

    def training_begins(self) -> None:
        self._step = None
        SaveHooks._current = self
        for kind in [PreTrainedModel, *([sys.modules["peft"].PeftModel] if "peft" in sys.modules else [])]:
            _hook(kind)

    def training_ends(self, model: Any, step: int) -> None:
        """Sharded weights are gathered now, while every rank is here. A script may save from one alone."""
        self._trained, self._step = weakref.ref(model), step
        must_gather = adapter.is_sharded(model) and adapter.can_gather(model)
        self._gathered = check_from(lambda: Snapshot(model)) if must_gather else None

    def saved(self, model: Any, folder: str | Path) -> None:
        self._saves.forget(folder)
        if self._step is None or not self._is_main:
            return
        if not adapter.is_sharded(model):
            self._saves.expect(folder, check_from(lambda: Snapshot(model)), self._step)
        elif self._gathered and model is self._trained():
            self._saves.expect(folder, self._gathered, self._step)


@functools.lru_cache(maxsize=None)
def _hook(kind: Any) -> None:
    usual = kind.save_pretrained

    @functools.wraps(usual)
    def save_pretrained(model: Any, save_directory: str | Path, *arguments: Any, **keywords: Any) -> Any:
        returned = usual(model, save_directory, *arguments, **keywords)
        if SaveHooks._current:
            SaveHooks._current.saved(model, save_directory)
        return returned

    kind.save_pretrained = save_pretrained
