"""Tells of each save into a folder, be it Trainer's `save_model` or any model's `save_pretrained`."""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from pathlib import Path

import torch

from harness.runtime.events.folders import FolderSaved, TrainerFinishing, TrainerSaved
from harness.runtime.instrument import events
from harness.runtime.instrument.events import on
from harness.runtime.instrument.imports import when_imported
from harness.runtime.integrations.torch.tensors import can_gather, is_sharded
from harness.runtime.watch.saves import Check, check_from
from harness.runtime.watch.subscriber import Subscriber

_SAVERS = {"transformers.modeling_utils": "PreTrainedModel", "peft.peft_model": "PeftModel"}


class SaveHooks(Subscriber):
    def begin(self) -> None:
        self._gathered: weakref.WeakKeyDictionary[torch.nn.Module, Check] = weakref.WeakKeyDictionary()
        for module, name in _SAVERS.items():
            when_imported(module, functools.partial(self.boundary.call, self._follow, module, name))

    def _follow(self, module: str, name: str) -> None:
        self.boundary.follow(
            getattr(sys.modules[module], name), "save_pretrained", events.publishing(after=self._saved)
        )

    @on(TrainerFinishing)
    def gather(self, event: TrainerFinishing) -> None:
        """A script may go on to save sharded weights from one rank alone."""
        if is_sharded(event.model) and can_gather(event.model):
            self._gathered[event.model] = _snapshot(event.model)

    @on(TrainerSaved)
    def pass_on(self, event: TrainerSaved) -> None:
        events.publish(self._saved(None, event.model, event.folder))

    def _saved(
        self, _returned: object, model: torch.nn.Module, /, save_directory: str | Path, *_: object, **__: object
    ) -> FolderSaved:
        activity, check = self.activity, None
        # What a Trainer saves while it trains are checkpoints, which are checked in another way.
        if activity.is_main() and activity.steps and not activity.is_in_trainer:
            check = self._gathered.get(model) if is_sharded(model) else _snapshot(model)
        return FolderSaved(Path(save_directory), check)


def _snapshot(model: torch.nn.Module) -> Check:
    """Its module is imported late, since that needs transformers."""
    return check_from(lambda: importlib.import_module(".saved", __package__).Snapshot(model))
