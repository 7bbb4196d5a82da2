"""Every epoch has the same order, or the rows are sorted by class and never shuffled.

It trips if a loader that shuffles begins two epochs with the same rows, and if a loader that does not shuffle goes over
rows that are sorted by class in more than one epoch. Under a step limit the second epoch never comes. The guard then
trips if the loop of epochs had more turns to take, and its first turn gave the `DistributedSampler` no epoch, or a
literal one. That is a note if the loop is a `while`, or if a generator of yours starts the loader.

```diff parallel=ddp
 import torch
 from torch.utils.data import DataLoader, DistributedSampler

 torch.distributed.init_process_group("gloo")
 torch.manual_seed(0)
 rows = torch.randn(256, 4)
 sampler = DistributedSampler(rows)
 loader = DataLoader(rows, 8, sampler=sampler)
 model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for epoch in range(3):
+    sampler.set_epoch(epoch)
     for x in loader:  # reported here
         optimizer.zero_grad()
         torch.nn.functional.mse_loss(model(x), x).backward()
         optimizer.step()
```
"""

from __future__ import annotations

import itertools
import weakref

from torch.utils.data import DataLoader, DistributedSampler

from harness.guards.base import Guard, not_needed
from harness.runtime.events.loaders import BatchGiven, EpochsCut, OrderSet, Pass, PassTrains
from harness.runtime.events.training import OptimizerLoaded, OptimizerMade
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.loaders import Passes
from harness.runtime.watch import syntax
from harness.runtime.watch.lines import Calls
from harness.runtime.watch.torch import rows, samplers

_FEWEST_ROWS = 8
_UNTOLD = (
    "This loader's DistributedSampler is not told the epoch, so every epoch has the same order, and each rank the same "
    "rows. Call sampler.set_epoch(epoch) at the start of each."
)


class Shuffling(Guard):
    needs = (Passes,)
    unseen = not_needed("no DataLoader feeds the training")

    def begin(self) -> None:
        self._orders: weakref.WeakKeyDictionary[DistributedSampler[object], Calls] = weakref.WeakKeyDictionary()
        self.start_training(None)

    @on(OptimizerMade, OptimizerLoaded)
    def start_training(self, event: object) -> None:
        """Another training may repeat the order of the last."""
        self._starts: weakref.WeakKeyDictionary[DataLoader[object], list[int]] = weakref.WeakKeyDictionary()
        self._epochs: weakref.WeakKeyDictionary[DataLoader[object], int] = weakref.WeakKeyDictionary()
        self._compared: weakref.WeakSet[Pass] = weakref.WeakSet()

    @on(OrderSet)
    def order_set(self, event: OrderSet) -> None:
        self._orders[event.sampler] = event.calls

    @on(PassTrains)
    def pass_trains(self, event: PassTrains) -> None:
        self.held()
        self._epochs[event.loader] = self._epochs.get(event.loader, 0) + 1
        if self._epochs[event.loader] == 2:
            self._look_at_classes(event.run, event.loader)
        self.compare(event)

    @on(BatchGiven)
    def compare(self, event: BatchGiven | PassTrains) -> None:
        run, loader = event.run, event.loader
        if not run.trains or run in self._compared:
            return
        start = list(itertools.islice(itertools.chain(*run.rows), _FEWEST_ROWS))
        if len(start) < _FEWEST_ROWS:
            return
        self._compared.add(run)
        is_varied = len(set(start)) > 0.75 * len(start)
        if is_varied and samplers.shuffles(loader) and self._starts.get(loader) == start:
            repeated = (
                "This loader shuffles, but two epochs began with the same rows in the same order. Seed its generator, "
                "and torch, once and not in each epoch."
            )
            self.fault(_UNTOLD if isinstance(samplers.chain(loader)[-1], DistributedSampler) else repeated, run.where)
        self._starts[loader] = start

    @on(EpochsCut)
    def foresee(self, event: EpochsCut) -> None:
        run, sampler = event.run, samplers.chain(event.loader)[-1]
        if type(sampler) is DistributedSampler and sampler.shuffle and run.is_direct:
            calls = self._orders.get(sampler, ())
            if not event.loop.holds(calls) or syntax.gives_literals(calls):
                (self.fault if event.is_sure else self.note)(_UNTOLD, run.where)
        elif event.is_sure:
            self._look_at_classes(run, event.loader)

    def _look_at_classes(self, run: Pass, loader: DataLoader[object]) -> None:
        labels = rows.labels(loader.dataset) if samplers.is_in_order(loader) and not samplers.is_stream(loader) else []
        classes = len(set(labels))
        changes = sum(one != other for one, other in zip(labels, labels[1:]))
        is_even = classes > 1 and min(map(labels.count, set(labels))) >= _FEWEST_ROWS
        if is_even and changes == classes - 1 and len(loader) >= 2 * classes:
            self.fault(
                "This loader does not shuffle, and its rows are sorted by class, so each batch has one class and the "
                "model follows the last. Give it shuffle=True.",
                run.where,
            )
