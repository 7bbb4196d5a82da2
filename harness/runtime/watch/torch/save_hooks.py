"""Tells of each save, be it Trainer's `save_model` or any model's `save_pretrained`."""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from pathlib import Path
from typing import Any, Callable

from harness.runtime.instrument.boundary import Boundary, Follower
from harness.runtime.instrument.imports import when_imported
from harness.runtime.integrations.torch import tensors as adapter
from harness.runtime.watch.saves import Check, check_from

_SAVERS = {"transformers.modeling_utils": "PreTrainedModel", "peft.peft_model": "PeftModel"}


class SaveHooks:
    """They outlive a training, and so hold neither its Trainer nor its model."""

    def __init__(self, tell: Callable[[Path, Check | None], None], give_up: Callable[[str], None]) -> None:
        """`tell` is given each folder, with its check if it is to have one."""
        self._tell, self._boundary = tell, Boundary("reload", give_up)
        self.are_checked = False
        self._is_attached = False
        self._trained: Callable[[], Any] = lambda: None
        self._gathered: Check | None = None

    def attach(self) -> None:
        def follow(module: str, kind: str) -> None:
            self._boundary.follow(getattr(sys.modules[module], kind), "save_pretrained", self._save_pretrained)

        for module, kind in () if self._is_attached else _SAVERS.items():
            when_imported(module, functools.partial(self._boundary.call, follow, module, kind))
        self._is_attached = True

    def gather(self, model: Any) -> None:
        """At a training's end, while every rank is here. A script may save sharded weights from one alone."""
        self._trained = weakref.ref(model)
        must_gather = adapter.is_sharded(model) and adapter.can_gather(model)
        self._gathered = check_from(lambda: _snapshot(model)) if must_gather else None

    def saved(self, model: Any, folder: str | Path) -> None:
        check = None
        if self.are_checked and not adapter.is_sharded(model):
            check = check_from(lambda: _snapshot(model))
        elif self.are_checked and model is self._trained():
            check = self._gathered
        self._tell(Path(folder), check)

    def _save_pretrained(self, model: Any, save_directory: Any, *_: Any, **__: Any) -> Follower:
        if not (yield).error:
            self.saved(model, save_directory)


def _snapshot(model: Any) -> Check:
    """Imported late, since it needs transformers."""
    return importlib.import_module(".saved", __package__).Snapshot(model)
