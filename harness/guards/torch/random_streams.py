"""Workers draw the same random numbers, or a seed is set again and again.

It trips if a loader's workers draw from generators with the same seed, or from the same seeds in each epoch. It also
trips if one seed is set twice while a model trains, so that shuffling, dropout or noise repeat. Under a step limit,
once is enough if the call is in the loop of epochs and nothing there can change its seed. A seed inside
`torch.random.fork_rng()` does not trip it. Ranks that draw the same noise get a note.

```diff
 import numpy as np
 import torch
 from torch.utils.data import DataLoader, Dataset

 class Noisy(Dataset):
     def __init__(self):
         self.rows, self.generator = torch.randn(64, 4), np.random.default_rng(0)

     def __len__(self):
         return len(self.rows)

     def __getitem__(self, index):
-        return self.rows[index] + self.generator.normal()
+        return self.rows[index] + torch.randn(())

 torch.manual_seed(0)
 model = torch.nn.Linear(4, 4)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for x in DataLoader(Noisy(), 8, num_workers=2):  # reported here
     optimizer.zero_grad()
     torch.nn.functional.mse_loss(model(x), x).backward()
     optimizer.step()
```
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, RandomSampler

from harness.guards.base import Guard, not_needed, shared, some
from harness.protocol.basis import STEPS
from harness.runtime.events.loaders import RandomStateRestored, SeedSet, WorkersDrew
from harness.runtime.events.loops import LoopCut
from harness.runtime.events.steps import StepEnded, StepsWereSkipped
from harness.runtime.events.training import (
    BackwardBegan,
    LoaderStarted,
    ModelCalled,
    OptimizerLoaded,
    OptimizerMade,
    UpdateEnded,
)
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.loaders import Workers
from harness.runtime.integrations.torch.seeds import Seeds
from harness.runtime.watch import syntax
from harness.runtime.watch.lines import Calls, own_line, where
from harness.runtime.watch.torch import samplers
from harness.runtime.watch.torch.generators import position_of_torch

_MOST_SEEDINGS = 64


@dataclass
class _Seeding:
    seed: int
    calls: Calls
    state: int
    passes: int  # backward, before it


class Draws(NamedTuple):
    """The loop drew random numbers in this step, before it called a model."""

    state: int
    where: str | None


class RandomStreams(Guard):
    needs = (Workers, Seeds)
    unseen = not_needed("the job runs no backward pass")

    def begin(self) -> None:
        self._seedings = 0
        self._is_random = False  # the training draws numbers
        self._state: int | None = None  # at the last backward pass
        self._after_update: int | None = None
        self._steps = -1  # before the last backward pass that followed a seeding
        self.start_training(None)

    @on(OptimizerMade, OptimizerLoaded)
    def start_training(self, event: object) -> None:
        self._earlier: weakref.WeakKeyDictionary[DataLoader[object], dict[str, int]] = weakref.WeakKeyDictionary()
        self._last: _Seeding | None = None  # since the last backward pass
        self._lasting: list[_Seeding] = []
        self._states: set[tuple[int, int]] = set()  # at the backward passes that followed those
        self._passes = 0

    @on(WorkersDrew)
    def compare_workers(self, event: WorkersDrew) -> None:
        if event.streams is None:
            self.note("This loader's workers could not be watched, so their draws are not compared.", event.run.where)
            return
        first, *others = event.streams
        earlier, self._earlier[event.loader] = self._earlier.get(event.loader, {}), first
        remedy = "Seed it in worker_init_fn from torch.initial_seed(), which differs for each worker and epoch."
        if same := [name for name in first if any(other.get(name) == first[name] for other in others)]:
            what = f"from {some(same)}, so their batches get the same augmentation or noise"
        # Rows that are drawn from a seed of their own come in another order, if the loader shuffles.
        elif samplers.shuffles(event.loader) and (same := [name for name in first if earlier.get(name) == first[name]]):
            what = f"from {some(same)} in each epoch"
        else:
            return
        self.fault(f"This loader's workers draw the same numbers {what}. {remedy}", event.run.where)

    # A seed that is set again while one model trains, and not taken back, gives it the same numbers again.

    @on(SeedSet)
    def seed_set(self, event: SeedSet) -> None:
        self._seedings += 1
        self._last = (
            _Seeding(event.seed, event.calls, position_of_torch(), self.activity.backward_passes)
            if self._seedings <= _MOST_SEEDINGS
            else None
        )

    @on(RandomStateRestored, StepsWereSkipped)
    def forget_seed(self, event: object) -> None:
        is_just_set = self._last and self._last.passes == self.activity.backward_passes
        self._last, self._state = self._last if is_just_set and isinstance(event, StepsWereSkipped) else None, None

    @on(LoaderStarted)
    def loader_started(self, event: LoaderStarted) -> None:
        """Each start draws a number, which matters only to a loader that shuffles with it."""
        is_shuffled = type(samplers.chain(event.loader)[-1]) is RandomSampler and event.loader.generator is None
        self._is_random |= is_shuffled
        self._state = self._after_update = None
        if self._last and not is_shuffled:
            self._last.state = position_of_torch()

    @on(BackwardBegan)
    def backward_began(self, event: BackwardBegan) -> None:
        seeding, self._last = self._last, None
        self._passes += 1
        if not seeding and self._passes > STEPS:
            return
        self.held()
        now, steps = position_of_torch(), self.activity.steps
        if seeding:
            is_in_each_step = steps == self._steps + 1 and seeding.state != now
            # Two passes of one step may need the same dropout, as in a sharpness-aware update.
            if steps > self._steps and (seeding.seed, now) in self._states and (self._is_random or is_in_each_step):
                self._say_reseeded(seeding)
            self._states.add((seeding.seed, now))
            self._lasting.append(seeding)
            self._steps = steps
        else:
            self._is_random |= self._state not in (None, now)
        self._state = now

    @on(LoopCut)
    def foresee(self, event: LoopCut) -> None:
        """A cell ends within its first epoch. After a second, the seeds themselves have told."""
        loop = event.loop
        if not (self._is_random and loop.turns and loop.taken == 1):
            return
        for each in filter(None, [*self._lasting, self._last]):
            # A variable that holds 0 or 1 may be a count of epochs that a library keeps.
            is_fixed = syntax.gives_literals(each.calls) or (
                each.seed > 1 and syntax.gives_the_same(each.calls, loop.code)
            )
            if loop.holds(each.calls) and is_fixed and not syntax.is_conditional(each.calls, loop.code, loop.first):
                self._say_reseeded(each)

    def _say_reseeded(self, seeding: _Seeding) -> None:
        self.fault(
            "This call sets the same seed again and again while the model trains, so shuffling, dropout and noise "
            "repeat. Seed once, or use torch.random.fork_rng() or a generator of its own here.",
            where(seeding.calls),
        )

    # Noise and time steps are drawn between an update and the model's call. Dropout is drawn inside that.

    @on(UpdateEnded)
    def updated(self, event: UpdateEnded) -> None:
        is_compared = self.activity.steps < 3 and torch.distributed.is_initialized()
        self._after_update = position_of_torch() if is_compared else None

    @on(ModelCalled)
    def model_called(self, event: ModelCalled) -> None:
        before, self._after_update = self._after_update, None
        if before is not None and before != (now := position_of_torch()):
            self.share(Draws(now, own_line()))

    @on(StepEnded)
    def compare_ranks(self, event: StepEnded) -> None:
        ranks = shared(event.step, Draws)
        are_same = len(ranks) > 1 and all(ranks) and len({each[0].state for each in ranks}) == 1
        if are_same and not event.step.traits.splits_layers:
            self.note(
                "Every rank draws the same random numbers before this call. If they are noise, time steps or masks, "
                "the ranks add less variety than they could. Add the rank to the seed once the model is made.",
                ranks[0][0].where,
            )
