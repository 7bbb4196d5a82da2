"""A prediction and its target are broadcast against each other.

It trips when shapes such as `[16, 1]` and `[16]` meet in `mse_loss`, `l1_loss`, `smooth_l1_loss`, `huber_loss`, or a
squared or absolute error that is written by hand. One target for all rows gets no finding. Nor do pairs that are
compared on purpose, as quantiles are.

It reads the loss's graph in the first six steps.

```diff
 import torch

 torch.manual_seed(0)
 model = torch.nn.Linear(4, 1)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
 for x in torch.randn(20, 16, 4):
-    loss = torch.nn.functional.mse_loss(model(x), x.sum(1))  # reported here
+    loss = torch.nn.functional.mse_loss(model(x).squeeze(1), x.sum(1))
     optimizer.zero_grad()
     loss.backward()
     optimizer.step()
```
"""

from __future__ import annotations

import math

from harness.guards.base import Guard, not_needed
from harness.runtime.events.losses import LossComputed
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.nodes import PICKS, RESHAPES, TURNS, Node
from harness.runtime.watch.torch.first_passes import FirstPasses

LOSSES = {"MseLoss": "mse_loss", "SmoothL1Loss": "smooth_l1_loss", "HuberLoss": "huber_loss"}


class Broadcast(Guard):
    needs = (FirstPasses,)
    unseen = not_needed("no loss was seen to compare value with value")

    @on(LossComputed)
    def judge(self, event: LossComputed) -> None:
        for node, line in event.nodes.items():
            if node.kind in LOSSES:
                self._judge_function(node, line)
            elif node.kind in ("Mean", "Sum") and node.shape == ():
                self._judge_by_hand(node.input(), line)

    def _judge_function(self, node: Node, line: str | None) -> None:
        sides = [node.saved("self"), node.saved("target")]
        if any(side is None for side in sides):
            return
        self.held()
        own = [tuple(size if step else 1 for size, step in zip(side.shape, side.stride())) for side in sides]
        are_stretched = all(sizes != side.shape for sizes, side in zip(own, sides))
        # One target for all is plain. Pairs of quantiles, which have an axis of rows before them, are meant.
        if are_stretched and math.prod(own[0]) == math.prod(own[1]) > 1 and own[0][0] != own[1][0]:
            given = node.input().input().shape if node.input().kind == "Expand" else None
            self._crossed(LOSSES[node.kind], given or own[0], sides[0].shape, line)

    def _judge_by_hand(self, node: Node, line: str | None) -> None:
        """`l1_loss` is such a chain too."""
        difference = node.input()
        if node.kind not in ("Pow", "Abs") or difference.kind != "Sub":
            return
        sides = [side.source({"Expand"}) for side in difference.inputs if side]
        given, compared = sides[0].shape, difference.shape
        if not given or not compared:
            return
        rows = math.prod(given)
        # Pairs that are meant have an axis added for it, or come from one tensor.
        is_meant = any(side.kind == "Unsqueeze" or side.shape == compared for side in sides)
        is_meant |= len({side.source(RESHAPES | TURNS | PICKS) for side in sides}) < len(sides)
        is_meant |= given == (rows,) and sides[0].kind == "torch::autograd::AccumulateGrad"
        if rows > 1 and compared == (rows, rows) and given in ((rows,), (rows, 1)) and not is_meant:
            self._crossed("l1_loss" if node.kind == "Abs" else "the squared error", given, compared, line)
        elif given == compared:
            self.held()

    def _crossed(self, loss: str, given: tuple[int, ...], compared: tuple[int, ...], line: str | None) -> None:
        self.fault(
            f"In {loss}, a prediction of shape {list(given)} and its target are broadcast to {list(compared)}. Each "
            "row meets every row's target, so the model learns their mean. Give both the same shape, with squeeze or "
            "unsqueeze.",
            line,
        )
