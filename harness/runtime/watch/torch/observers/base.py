"""An observer follows one side of a job, and says what it saw as facts. Guards decide what those mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher


class Observer:
    """One for the whole job, whatever its loop. It overrides the methods that it needs, and changes nothing."""

    guards: tuple[str, ...]  # that read its facts. With all of them off, it is not made

    def __init__(self, watcher: Watcher) -> None:
        self.watcher, self.boundary = watcher, watcher.boundary_of(type(self))

    def tell(self, fact: object) -> None:
        """It goes with the current step. A function that returns a fact, or None, is called when that step is read."""
        self.watcher.activity.facts.append(fact)

    def trainer_began(self, trainer: Any) -> None:
        """A cell's transformers Trainer. Until it ends, `model_called` is silent."""

    def trainer_ended(self) -> None: ...

    def batch_taken(self, inputs: Mapping[str, Any]) -> None: ...

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        """Before the call of a module that no other module has called."""

    def loader_started(self, loader: Any) -> None: ...

    def optimizer_made(self, optimizer: Any) -> None: ...

    def optimizer_loaded(self, optimizer: Any) -> None: ...

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None: ...

    def after_backward(self) -> None: ...

    def before_clipping(self, scale: Any) -> None: ...

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None: ...

    def after_update(self, optimizer: Any, skipped: bool) -> None: ...

    def job_ended(self) -> None: ...
