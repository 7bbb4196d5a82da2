"""The base of the observers that read a training's first batches, and then rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import torch

from harness.protocol.basis import STEPS
from harness.runtime.watch.torch.calls import Call
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.module_calls import Listening
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_PASSES, _MODELS = 24, 4


class FirstPasses(Observer):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self.tokenizer: Any = None
        self._passes = self._updates = 0
        self._calls: dict[int, Call] = {}  # each model's last since the backward pass before
        self._hook: Any = None

    @property
    def is_early(self) -> bool:
        return self._passes < _PASSES and self._updates < STEPS

    def before_call(self, model: Any) -> None:
        """Of a model that is about to learn."""

    def read(self, loss: Any, calls: list[Call]) -> None:
        raise NotImplementedError

    def trainer_began(self, trainer: Any) -> None:
        tokenizer = getattr(trainer, "processing_class", None) or getattr(trainer.data_collator, "tokenizer", None)
        self.tokenizer, self._passes, self._updates = getattr(tokenizer, "tokenizer", tokenizer), 0, 0

    def trainer_ended(self) -> None:
        self._unhook()

    def batch_taken(self, inputs: Mapping[str, Any]) -> None:
        """A Trainer's calls are not passed on."""
        if self.is_early and not self.watcher.own_loop and not self._hook:
            self._hook = Listening(self.boundary, self._first_call)

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if not (self.is_early and torch.is_grad_enabled()):
            return
        inner = unwrapped(model)
        # Lightning sends `training_step` through DDP's call, so the model's own call comes inside it.
        if hasattr(inner, "training_step") and any(isinstance(each, int) for each in arguments) and inner is not model:
            if not self._hook and not any(type(each).__name__ == "OptimizedModule" for each in model.modules()):
                self._hook = Listening(self.boundary, self.model_called, depth=3)
        elif any(each.requires_grad for each in inner.parameters()):
            self.before_call(inner)
            if len(self._calls) < _MODELS or id(inner) in self._calls:
                self._calls[id(inner)] = Call(inner, arguments, keywords)

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        self._unhook()
        calls, self._calls = list(self._calls.values()), {}
        if self.is_early:
            self._passes += 1
            self.read(loss, calls)

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        self._updates += 1

    def _unhook(self) -> None:
        self._hook = self._hook and self._hook.remove()

    def _first_call(self, module: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if torch.is_grad_enabled():
            self._unhook()
            self.model_called(module, arguments, keywords)
