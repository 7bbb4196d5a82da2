"""The ranks read the same rows, and so do the same work over.

It trips if two ranks get the same rows in each of the first three steps, or repeat each other's rows within the first
epoch. It also trips if a sampler divides data that the ranks have split, ordered or numbered differently. Ranks that
hold altogether different data get a note.

Duplicates in the data do not trip it, and nor do the rows that fill up the last batch. It needs batches that reach the
model as tensors. It does not look under tensor or pipeline parallelism, where ranks rightly read the same.

```diff parallel=ddp
 import torch

 torch.distributed.init_process_group("gloo")
 torch.manual_seed(0)
 model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 rows = torch.randn(96, 4)
+rows = rows[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
 for x in rows.split(8):
     optimizer.zero_grad()
     torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()  # reported here
     optimizer.step()
```
"""

from __future__ import annotations

from collections import Counter

from harness.guards.base import Guard, not_checked, not_needed
from harness.runtime.events.steps import StepEnded, TrainingBegan
from harness.runtime.instrument.events import on
from harness.runtime.watch.steps import Dataset, Step

STEPS_IN_LOCKSTEP = 3
MOST_ROWS = 10_000
UNLIKELY = 1e-4


class SameSamples(Guard):
    """Data may hold duplicates. Those fall to any rank, so it is no accident if each one falls to another."""

    priority = -5

    @on(TrainingBegan)
    def reset(self, event: TrainingBegan) -> None:
        self._readers: dict[int, set[int]] = {}
        self._in_lockstep = True
        self._across = self._within = 0
        self._first_epoch: int | None = None
        self._unsettled: Step | None = None

    @on(StepEnded)
    def judge(self, event: StepEnded) -> None:
        step = event.step
        if step.is_partial:
            return
        if len(step.shares) == 1:
            self.cannot_look(not_needed("there is one rank"))
        elif step.traits.splits_layers:
            reason = "the layers are split over the ranks, and some of those rightly read the same"
            self.cannot_look(not_checked(reason))
        else:
            first = step.shares[0]
            for other in step.shares[1:]:
                for ours, theirs in zip(first.datasets, other.datasets):
                    self._compare_datasets(ours, theirs, f"{first.rank} and {other.rank}")
            self._compare_rows(step)

    def _compare_rows(self, step: Step) -> None:
        if not step.rows:
            self.cannot_look(not_checked("the model is not given its batches as tensors"))
            return
        own = [sorted(row.exact for row in share.rows) for share in step.shares]
        self._in_lockstep &= own[0] in own[1:]
        if step.taken == 1:
            self._first_epoch = step.epoch
        # A step counts once the next shows that it was not an epoch's last, which is filled up with earlier rows.
        earlier, self._unsettled = self._unsettled, step
        if earlier and step.epoch == self._first_epoch and len(self._readers) < MOST_ROWS:
            self._count(earlier)
        if self._in_lockstep and step.taken >= STEPS_IN_LOCKSTEP and self._has_variety(step):
            self._report(f"the same samples in each of {step.taken} steps")
        elif step.epoch is not None and not self._within and (1 - 1 / len(own)) ** self._across < UNLIKELY:
            self._report(f"{self._across} samples of one epoch that another rank has read too")
        elif self._in_lockstep:
            self.cannot_look(not_checked("the ranks read the same samples, but too few to tell that from chance"))
        else:
            self.held()

    def _has_variety(self, step: Step) -> bool:
        """Data that is all alike, or smaller than a batch, gives all ranks the same and harms nothing."""
        return len({*self._readers, *(row.exact for row in step.rows)}) > len(step.shares[0].rows)

    def _count(self, step: Step) -> None:
        for share in step.shares:
            for row in share.rows:
                readers = self._readers.setdefault(row.exact, set())
                self._within += share.rank in readers
                self._across += bool(readers) and share.rank not in readers
                readers.add(share.rank)

    def _report(self, what: str) -> None:
        self.fault(
            f"The ranks read {what}, so they do the same work over. Usual causes: a DataLoader of your own with no "
            "DistributedSampler, a stream that is not split by rank, or a seed that differs by rank."
        )

    def _compare_datasets(self, ours: Dataset, theirs: Dataset, ranks: str) -> None:
        """A sampler gives each rank other positions. Those are other rows only if all ranks hold the same dataset."""
        if ours.rows == theirs.rows:
            return
        once = [{row for row, count in Counter(each.rows).items() if count == 1} for each in (ours, theirs)]
        if ours.pattern is not None and ours.pattern == theirs.pattern:
            self.fault(
                f"Ranks {ranks} hold the same texts under other token numbers. The usual cause: a vocabulary that is "
                "numbered in the order of a set, which differs between processes. Sort it."
            )
        elif len(once[0] & once[1]) > len(ours.rows) / 8:
            self.fault(
                f"A sampler divides the data among the ranks, but ranks {ranks} hold its rows in another order, or "
                "other parts of it. So they repeat and miss rows, and one may train on what another holds out. The "
                "usual cause: a split or a shuffle with no seed. Give it the same seed on every rank."
            )
        else:
            self.note(
                f"A sampler divides the data among the ranks, but ranks {ranks} hold different data, so each reads "
                "only a part of its own. That is harmless if it is drawn at random."
            )
