"""A loss of classes gets its scores on the wrong scale or on the wrong axis.

It trips on probabilities where logits are wanted, or the reverse, in `cross_entropy`, `nll_loss`, `kl_div` and the
binary cross-entropies. It also trips on classes that lie on the wrong axis or are scrambled by a reshape, and on binary
targets outside 0 to 1. Some networks end in a ReLU or a gate and learn all the same, so that gets a note.

It reads the loss's graph in the first six steps.

```diff
 import torch
 from torch import nn

 torch.manual_seed(0)
-model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 4), nn.Softmax(1))
+model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 4))
 criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters())
 for x in torch.randn(20, 16, 4):
     loss = criterion(model(x), x.argmax(1))  # reported here
     optimizer.zero_grad()
     loss.backward()
     optimizer.step()
```
"""

from __future__ import annotations

import math

import torch

from harness.guards.base import Guard, not_needed
from harness.runtime.events.losses import LossComputed
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.nodes import PICKS, RESHAPES, TURNS, Node
from harness.runtime.watch.torch.first_passes import FirstPasses

ROWS = 64  # whose values are read
LAYERS = {"Addmm", "Mm", "Convolution"}
SQUASHED = {"Softmax": "the output of a softmax", "Sigmoid": "the output of a sigmoid"}
REMEDIES = {
    "logits": "Give it the last layer's output as it is.",
    "log-probabilities": "Use log_softmax.",
    "probabilities": "Apply one sigmoid.",
}


class Logits(Guard):
    needs = (FirstPasses,)
    unseen = not_needed("no loss was seen to take scores of classes")

    @on(LossComputed)
    def judge(self, event: LossComputed) -> None:
        for node, line in event.nodes.items():
            kind, source = node.kind, node.input().source(RESHAPES | TURNS | PICKS)
            if kind in ("LogSoftmax", "Logsumexp"):
                gets = "the output of a ReLU" if source.kind == "Relu" else SQUASHED.get(source.kind)
                self._judge_scale("cross_entropy", "logits", gets, line, may_be_meant=source.kind != "Softmax")
            elif kind == "BinaryCrossEntropyWithLogits":
                self._judge_scale("binary_cross_entropy_with_logits", "logits", SQUASHED.get(source.kind), line)
                self._judge_binary_targets(node.saved("target"), line)
            elif kind == "BinaryCrossEntropy":
                is_twice = source.kind == "Sigmoid" and source.input().source(RESHAPES).kind in SQUASHED
                gets = "a sigmoid of probabilities" if is_twice else None
                self._judge_scale("binary_cross_entropy", "probabilities", gets, line)
            elif kind in ("NllLoss", "NllLoss2D"):
                self._judge_likelihood(node, line, is_a_lookup=any(each.kind == "Logsumexp" for each in event.nodes))
            elif kind == "Sub" and node.input().kind in ("", "Xlogy") and node.input(1).kind == "Mul":
                self._judge_divergence(node.input(1), line)
            elif kind == "Mul" and node.input().kind == "LogSoftmax" and not node.input(1):
                self._judge_soft_targets(node.input(), node.saved("other"), line)

    def _judge_scale(
        self, loss: str, wants: str, gets: str | None, line: str | None, may_be_meant: bool = False
    ) -> None:
        self.held()
        if gets:
            message = f"{loss} wants {wants}, and gets {gets}, so its gradients are wrong or weak. {REMEDIES[wants]}"
            (self.note if may_be_meant else self.fault)(message, line)

    def _judge_binary_targets(self, targets: torch.Tensor | None, line: str | None) -> None:
        if targets is None or not targets.numel():
            return
        least, most = float(targets.detach().min()), float(targets.detach().max())
        if least < -0.25 or most > 1.25:
            self.fault(
                f"A binary cross-entropy gets targets from {least:g} to {most:g}. Outside 0 to 1, its loss falls "
                "without end. Number the two classes 0 and 1.",
                line,
            )

    def _judge_likelihood(self, node: Node, line: str | None, is_a_lookup: bool) -> None:
        scores, source = node.saved("self"), node.input().source(RESHAPES | TURNS)
        if type(scores) is not torch.Tensor or scores.ndim < 2 or not scores.numel():
            return
        some = scores.detach()[: max(ROWS // scores[0, 0].numel(), 1)].float()
        is_off = bool(some.logsumexp(1).abs().mean() > 0.1)
        if source.kind == "LogSoftmax" and is_off:
            self.fault(
                f"log_softmax is taken over another axis than that of the {scores.shape[1]} classes. Give it that axis "
                "as dim.",
                line,
            )
        elif source.kind == "LogSoftmax" and _is_scrambled(source):
            self.fault(
                f"The scores of {scores.shape[1]} classes are reshaped for the loss so that each row mixes those of "
                "several positions. Move the axis of classes with transpose or permute, and not with view or reshape.",
                line,
            )
        elif not is_a_lookup:
            gets = "logits" if source.kind in LAYERS else SQUASHED.get(source.kind)
            self._judge_scale("nll_loss", "log-probabilities", gets if is_off else None, line)

    def _judge_divergence(self, product: Node, line: str | None) -> None:
        """`kl_div` is `xlogy(target, target) - target * input`."""
        scores, targets = product.input(1) or product.input(), product.saved("self" if product.input(1) else "other")
        if type(targets) is torch.Tensor and targets.ndim > 1 and targets.numel() and targets.shape == scores.shape:
            source = scores.source({"Div", *RESHAPES}).kind
            gets = "logits" if source in LAYERS else SQUASHED["Softmax"] if source == "Softmax" else None
            if gets and (_sums_to_one(targets, -1) or _sums_to_one(targets, 1)):
                self._judge_scale("kl_div", "log-probabilities", gets, line)

    def _judge_soft_targets(self, softmax: Node, targets: object, line: str | None) -> None:
        if type(targets) is not torch.Tensor or not targets.numel() or targets.shape != softmax.shape:
            return
        axis = softmax.saved("dim") % max(targets.ndim, 1)
        may_be_last = targets.ndim > max(2, axis + 1) and targets.shape[-1] > 1
        if targets.ndim == 1 and not _sums_to_one(targets, 0):
            self.fault(
                f"cross_entropy gets one score for each of {len(targets)} rows, and takes the rows for classes. For "
                "one score a row, use binary_cross_entropy_with_logits.",
                line,
            )
        elif may_be_last and _sums_to_one(targets, -1) and not _sums_to_one(targets, axis):
            self.fault(
                f"The loss takes its {targets.shape[axis]} classes from another axis than the targets have them on. "
                "cross_entropy wants them on axis 1: transpose both, or flatten them to rows.",
                line,
            )


def _is_scrambled(softmax: Node) -> bool:
    """Follows the axis of classes back to its layer, by the count of values that lie between two classes."""
    if not (sizes := softmax.shape):
        return False
    axis, node = softmax.saved("dim") % len(sizes), softmax
    count, between = sizes[axis], _beyond(sizes, axis)
    while (node := node.input()).kind in RESHAPES | TURNS:
        if node.kind in TURNS:
            after, before = node.shape or (), node.input().shape
            axes = [at for at, size in enumerate(after) if (size, _beyond(after, at)) == (count, between)]
            if not (axes and before):
                return False
            between = _beyond(before, _order(node, len(before))[axes[0]])
    made = node.shape if node.kind in LAYERS - {"Mm"} else None  # a product of two may be turned either way
    return bool(made and count > 1 and made[1] == count and made[0] != count and _beyond(made, 1) != between)


def _beyond(sizes: tuple[int, ...], axis: int) -> int:
    return math.prod(sizes[axis + 1 :])


def _order(node: Node, axes: int) -> list[int]:
    if node.kind == "Permute":
        return [each % axes for each in node.saved("dims")]
    first, second = (0, -1) if node.kind == "T" else (node.saved("dim0"), node.saved("dim1"))
    order = list(range(axes))
    order[first], order[second] = order[second], order[first]
    return order


def _sums_to_one(values: torch.Tensor, axis: int) -> bool:
    values = values.detach()
    return bool(values.min() >= 0) and bool(((values.sum(axis, dtype=torch.float32) - 1).abs() < 0.02).all())
