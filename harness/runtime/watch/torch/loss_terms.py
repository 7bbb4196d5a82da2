"""Reads from a loss's graph what each of its terms was given, however the loss was called."""

from __future__ import annotations

import math
import re
from typing import Any, Iterator, NamedTuple

import torch

from harness.runtime.integrations.torch.nodes import saved, shape
from harness.runtime.watch.batches import NO_LABEL
from harness.runtime.watch.facts.losses import ClassAxis, Scores, Shapes, TargetRange
from harness.runtime.watch.torch import graph

_ROWS = 64  # whose values are read
_RESHAPES = {"View", "UnsafeView", "ReshapeAlias", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Alias"}
_TURNS = {"Transpose", "Permute", "T"}
_PICKS = {"Slice", "Select", "Index"}
_LAYERS = {"Addmm", "Mm", "Convolution"}
_MOVES_POSITIONS = re.compile("Roll|Cat|Index|Pad|Gather|Flip|Stack|Split|CopySlices|MaskedSelect")
_OF_VALUES = {"MseLoss": "mse_loss", "SmoothL1Loss": "smooth_l1_loss", "HuberLoss": "huber_loss"}
_SQUASHED = {"Softmax": "the output of a softmax", "Sigmoid": "the output of a sigmoid"}


class Classes(NamedTuple):
    """The targets of a cross-entropy."""

    values: Any  # flat, on the host
    classes: int
    are_all_used: bool  # the loss reduces them itself, so no mask can follow
    dropped_at_front: tuple[int, ...] | None  # the sizes left by slices that drop some. None if the order is unknown


def facts(loss: Any) -> Iterator[Shapes | Scores | ClassAxis | TargetRange]:
    nodes = graph.near(loss)
    kinds = set(map(_kind, nodes))
    for node in nodes:
        kind, source = _kind(node), _source(_input(node), _RESHAPES | _TURNS | _PICKS)
        if kind in _OF_VALUES:
            yield from _broadcast(_OF_VALUES[kind], node)
        elif kind in ("Mean", "Sum") and shape(node) == ():
            yield from _broadcast_by_hand(_input(node))
        elif kind in ("LogSoftmax", "Logsumexp"):
            gets = "the output of a ReLU" if _kind(source) == "Relu" else _SQUASHED.get(_kind(source))
            yield Scores("cross_entropy", "logits", gets)
        elif kind == "BinaryCrossEntropyWithLogits":
            yield Scores("binary_cross_entropy_with_logits", "logits", _SQUASHED.get(_kind(source)))
            if (targets := saved(node, "target")) is not None and targets.numel():
                yield TargetRange(float(targets.detach().min()), float(targets.detach().max()))
        elif kind == "BinaryCrossEntropy":
            is_twice = _kind(source) == "Sigmoid" and _kind(_source(_input(source), _RESHAPES)) in _SQUASHED
            yield Scores("binary_cross_entropy", "probabilities", "a sigmoid of probabilities" if is_twice else None)
        elif kind in ("NllLoss", "NllLoss2D"):
            yield from _likelihood(node, is_a_lookup="Logsumexp" in kinds)
        elif kind == "Sub":
            yield from _divergence(node)
        elif kind == "Mul":
            yield from _soft_targets(node)


def classes(loss: Any) -> Iterator[Classes]:
    for node in graph.near(loss):
        kind = _kind(node)
        if kind in ("NllLoss", "NllLoss2D"):
            values, scores, weights = (saved(node, name) for name in ("target", "self", "weight"))
            if values is None or scores is None or scores.ndim < 2 or type(values) is not torch.Tensor:
                continue
            values = values.flatten().long().cpu()
            unused = values == saved(node, "ignore_index")
            if weights is not None:
                unused |= weights.cpu()[values.masked_fill(unused, 0)] == 0
            is_reduced = bool(saved(node, "reduction"))
            yield Classes(values.masked_fill(unused, NO_LABEL), scores.shape[1], is_reduced, _dropped(node))
        elif kind == "Gather" and _kind(_source(_input(node), {"Neg", *_RESHAPES})) == "LogSoftmax":
            values, sizes = saved(node, "index"), shape(_input(node))
            if values is not None and sizes and values.shape[-1] == 1:
                values = values.flatten().cpu()  # those that are ignored were set to 0, to be masked afterwards
                yield Classes(values.masked_fill(values == 0, NO_LABEL), sizes[-1], False, _dropped(node))


def _kind(node: Any) -> str:
    return re.sub(r"Backward\d*$", "", node.name()) if node else ""


def _input(node: Any, number: int = 0) -> Any:
    return node.next_functions[number][0] if node and len(node.next_functions) > number else None


def _source(node: Any, passed: set[str]) -> Any:
    while _kind(node) in passed:
        node = _input(node)
    return node


def _factor(node: Any) -> tuple[Any, Any]:
    """Of a product: the node of the side that learns, and the values of the other."""
    return (_input(node, 1), saved(node, "self")) if _input(node, 1) else (_input(node), saved(node, "other"))


def _dropped(node: Any) -> tuple[int, ...] | None:
    sizes: list[int] = []
    node = _input(node)
    while _kind(node) in {"Slice", "LogSoftmax", "Neg", "Mul", "Div", "Tanh", *_RESHAPES, *_TURNS}:
        if _kind(node) == "Slice" and saved(node, "start"):
            if not (left := shape(node)):
                return None
            sizes.append(left[saved(node, "dim")])
        node = _input(node)
    return None if _MOVES_POSITIONS.search(_kind(node)) else tuple(sizes)


def _broadcast(loss: str, node: Any) -> Iterator[Shapes]:
    sides = [saved(node, "self"), saved(node, "target")]
    if any(side is None for side in sides):
        return
    stretched = [[step == 0 and size > 1 for size, step in zip(side.shape, side.stride())] for side in sides]
    own = [tuple(1 if flag else size for size, flag in zip(side.shape, flags)) for side, flags in zip(sides, stretched)]
    is_crossed = all(map(any, stretched)) and own[0] != own[1] and math.prod(own[0]) == math.prod(own[1]) > 1
    # One target for all is plain. Pairs of quantiles, which have an axis of rows before them, are compared on purpose.
    is_crossed = is_crossed and own[0][0] != own[1][0]
    given = shape(_input(_input(node))) if _kind(_input(node)) == "Expand" else None
    if any(stretched[0]):
        yield Shapes(loss, given or own[0], tuple(sides[0].shape), is_crossed)
    else:
        yield Shapes(loss, own[1] if math.prod(own[1]) > 1 else own[0], own[0], False)


def _broadcast_by_hand(node: Any) -> Iterator[Shapes]:
    """`l1_loss` is such a chain too."""
    difference = _input(node)
    if _kind(node) not in ("Pow", "Abs") or _kind(difference) != "Sub":
        return
    sides = [side for side in (_input(difference), _input(difference, 1)) if side]
    sides = [_input(side) if _kind(side) == "Expand" else side for side in sides]
    shapes, compared = [shape(side) for side in sides], shape(difference)
    given = shapes[0]
    if not given or not compared:
        return
    rows = math.prod(given)
    is_crossed = rows > 1 and compared == (rows, rows) and given in ((rows,), (rows, 1))
    # Pairs that are meant have an axis added for it, or come from one tensor.
    is_meant = any(_kind(side) == "Unsqueeze" for side in sides)
    is_meant |= len({_source(side, _RESHAPES | _TURNS | _PICKS) for side in sides}) < len(sides)
    is_meant |= compared in shapes or (given == (rows,) and _kind(sides[0]) == "torch::autograd::AccumulateGrad")
    if is_crossed and not is_meant:
        yield Shapes("l1_loss" if _kind(node) == "Abs" else "the squared error", given, compared, True)
    elif given == compared:
        yield Shapes("the loss", given, compared, False)


def _likelihood(node: Any, is_a_lookup: bool) -> Iterator[Scores | ClassAxis]:
    scores, source = saved(node, "self"), _source(_input(node), _RESHAPES | _TURNS)
    if type(scores) is not torch.Tensor or scores.ndim < 2 or not scores.numel():
        return
    some = scores.detach()[: max(_ROWS // scores[0, 0].numel(), 1)].float()
    is_off = bool(some.logsumexp(1).abs().mean() > 0.1)
    if _kind(source) == "LogSoftmax":
        flaw = "unnormalized" if is_off else "scrambled" if _is_scrambled(source) else None
        yield ClassAxis(scores.shape[1], flaw)
    elif not is_a_lookup:
        gets = "logits" if _kind(source) in _LAYERS else _SQUASHED.get(_kind(source))
        yield Scores("nll_loss", "log-probabilities", gets if is_off else None)


def _is_scrambled(softmax: Any) -> bool:
    """Follows the axis of classes back to its layer, by the count of values that lie between two classes."""
    sizes = shape(softmax)
    if not sizes:
        return False
    axis = saved(softmax, "dim") % len(sizes)
    count, between = sizes[axis], math.prod(sizes[axis + 1 :])
    node = _input(softmax)
    while _kind(node) in _RESHAPES | _TURNS:
        if _kind(node) in _TURNS:
            after, before = shape(node), shape(_input(node))
            axes = [at for at, size in enumerate(after or ()) if (size, _beyond(after, at)) == (count, between)]
            if not (axes and before):
                return False
            between = _beyond(before, _order(node, len(before))[axes[0]])
        node = _input(node)
    made = shape(node) if _kind(node) in _LAYERS - {"Mm"} else None  # a product of two may be turned either way
    return bool(made and count > 1 and made[1] == count and made[0] != count and _beyond(made, 1) != between)


def _beyond(sizes: Any, axis: int) -> int:
    return math.prod(sizes[axis + 1 :])


def _order(node: Any, axes: int) -> list[int]:
    if _kind(node) == "Permute":
        return [each % axes for each in saved(node, "dims")]
    first, second = (0, -1) if _kind(node) == "T" else (saved(node, "dim0"), saved(node, "dim1"))
    order = list(range(axes))
    order[first], order[second] = order[second], order[first]
    return order


def _sums_to_one(values: Any, axis: int) -> bool:
    values = values.detach()
    return bool(values.min() >= 0) and bool(((values.sum(axis, dtype=torch.float32) - 1).abs() < 0.02).all())


def _divergence(node: Any) -> Iterator[Scores]:
    """`kl_div` is `xlogy(target, target) - target * input`."""
    product = _input(node, 1)
    if _kind(_input(node)) not in ("", "Xlogy") or _kind(product) != "Mul":
        return
    scores, targets = _factor(product)
    if type(targets) is torch.Tensor and targets.ndim > 1 and targets.numel() and tuple(targets.shape) == shape(scores):
        source = _kind(_source(scores, {"Div", *_RESHAPES}))
        gets = "logits" if source in _LAYERS else _SQUASHED["Softmax"] if source == "Softmax" else None
        if gets and (_sums_to_one(targets, -1) or _sums_to_one(targets, 1)):
            yield Scores("kl_div", "log-probabilities", gets)


def _soft_targets(node: Any) -> Iterator[ClassAxis]:
    if _kind(_input(node)) != "LogSoftmax" or _input(node, 1):
        return
    softmax, targets = _factor(node)
    if type(targets) is not torch.Tensor or not targets.numel() or tuple(targets.shape) != shape(softmax):
        return
    axis = saved(softmax, "dim") % max(targets.ndim, 1)
    if targets.ndim == 1 and not _sums_to_one(targets, 0):
        yield ClassAxis(len(targets), "rows")
    elif targets.ndim > 2 and targets.shape[-1] > 1:
        is_last = axis < targets.ndim - 1 and _sums_to_one(targets, -1) and not _sums_to_one(targets, axis)
        yield ClassAxis(targets.shape[axis], "targets" if is_last else None)
