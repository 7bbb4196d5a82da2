"""A step has no label to learn from.

It trips if all of a step's labels are -100, or if one micro-batch has no label and its loss is NaN. Some masked rows do
not trip it. It reads the batch's `labels`, or else the targets of the loss's cross-entropy.

```diff
 import torch

 torch.manual_seed(0)
 model, x, y = torch.nn.Linear(4, 3), torch.randn(64, 4), torch.randint(3, (64,))
 is_known = torch.ones(64, dtype=torch.bool)
-y[is_known] = -100
+y[~is_known] = -100
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for step in range(6):
     optimizer.zero_grad()
     torch.nn.functional.cross_entropy(model(x), y).backward()  # reported here
     optimizer.step()
```
"""

from __future__ import annotations

from harness.guards.base import Guard, not_checked
from harness.runtime.events.steps import StepEnded
from harness.runtime.instrument.events import on


class NoLabels(Guard):
    priority = -1

    @on(StepEnded)
    def judge(self, event: StepEnded) -> None:
        step = event.step
        counts = [share.labels for share in step.shares if share.labels is not None]
        emptied = [share.rank for share in step.shares if share.lost_to_no_labels]
        if not counts:
            self.cannot_look(not_checked("the batches have no labels under a known name"))
        elif not emptied and (any(counts) or step.is_partial):
            self.held()
        else:
            what = f"A batch of rank {emptied[0]} has" if any(counts) or step.is_partial else "The step's batches have"
            self.fault(
                f"{what} no label to learn from: all are -100. Usual causes: truncation has cut off the answers, or "
                "the marker at which an answer starts is never found in the tokens."
            )
