"""The base of the observers that follow each pass of a loader."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable

import torch

from harness.runtime.integrations.torch.loaders import next_batch
from harness.runtime.watch import plans, source
from harness.runtime.watch.torch.following import follow
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_MOST_PASSES = 32


@dataclass(eq=False)
class Pass:
    loader: Callable[[], Any]
    where: str | None
    batches: int = 0
    trains: bool = False
    rows: list[list[int]] = field(default_factory=list)  # of the batches that an observer has read
    notes: Any = None  # of its workers
    since: tuple[int, int] | None = None  # the backward passes and steps before its last batch, if that may train


class OfPasses(Observer):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._count = 0
        follow(self, torch.utils.data.DataLoader, "__iter__", after=self._started)
        follow(self, *next_batch(), self._asked, self._given)

    def began(self, run: Pass, loader: Any) -> None: ...

    def gave(self, run: Pass, loader: Any, batch: Any) -> None: ...

    def trains(self, run: Pass, loader: Any) -> None:
        """A backward pass has come between two of its batches. The user's loops are on the stack."""

    def _started(self, iterator: Any, loader: Any) -> None:
        self._count += 1
        self._passes.pop(iterator, None)  # persistent workers keep theirs
        if self._count <= _MOST_PASSES and type(loader).__hash__ is not None:
            # Nothing else may hold a loader that is made in its `for`. One that holds its iterator must be free to go.
            held = weakref.ref(loader) if loader.persistent_workers else lambda: loader
            self._passes[iterator] = Pass(held, source.where(source.own_calls()))
            self.began(self._passes[iterator], loader)

    def _asked(self, iterator: Any) -> None:
        run, activity = self._passes.get(iterator), self.watcher.activity
        if run and not run.trains and (loader := run.loader()) is not None:
            if run.since and activity.backward_passes > run.since[0] and activity.steps <= run.since[1] + 1:
                run.trains = True
                self.trains(run, loader)
            run.since = (activity.backward_passes, activity.steps) if torch.is_grad_enabled() else None

    def _given(self, batch: Any, iterator: Any) -> None:
        if (run := self._passes.get(iterator)) and (loader := run.loader()) is not None:
            run.batches += 1
            self.gave(run, loader, batch)


def loop_of_epochs() -> tuple[source.Loop | None, int | None]:
    """The user's loop around the one that reads the batches, and its turns. One that makes a model is a sweep."""
    # A loop that is waiting for its next item reads the batches too, through a generator of the user's.
    around = [each for each in source.running_loops()[1:] if each.frame.f_lineno >= each.node.body[0].lineno]
    for loop in around[:1]:
        if not any(source.words(name) & {"optimizer", "opt", "optim", "model"} for name in source.assigned(loop.node)):
            return loop, plans.turns(loop)
    return None, None
