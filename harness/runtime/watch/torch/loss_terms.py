"""Reads a loss's terms from its graph, however the loss was called."""

from __future__ import annotations

import re
from typing import Iterator, Mapping, NamedTuple

import torch

from harness.runtime.integrations.torch.nodes import RESHAPES, TURNS, Node
from harness.runtime.watch.batches import NO_LABEL
from harness.runtime.watch.torch import graph

_MOVES_POSITIONS = re.compile("Roll|Cat|Index|Pad|Gather|Flip|Stack|Split|CopySlices|MaskedSelect")


class Classes(NamedTuple):
    """The targets of a cross-entropy."""

    values: torch.Tensor  # flat, on the host
    classes: int
    are_all_used: bool  # the loss reduces them itself, so no mask can follow
    dropped_at_front: tuple[int, ...] | None  # the sizes left by slices that drop some. None if the order is unknown
    where: str | None = None


def nodes_of(loss: torch.Tensor) -> dict[Node, str | None]:
    """Those near the loss. Each has the line of the loss function that it belongs to, or that it feeds."""
    nodes: dict[Node, str | None] = dict.fromkeys(map(Node, graph.near(loss)))
    for node in nodes:
        nodes[node] = node.line or nodes[node]
        nodes.update({each: nodes[node] for each in node.inputs if each in nodes and not nodes[each]})
    return nodes


def classes(nodes: Mapping[Node, str | None]) -> Iterator[Classes]:
    for node, line in nodes.items():
        if node.kind in ("NllLoss", "NllLoss2D"):
            values, scores, weights = map(node.saved, ("target", "self", "weight"))
            if scores is None or scores.ndim < 2 or type(values) is not torch.Tensor:
                continue
            values = values.flatten().long().cpu()
            unused = values == node.saved("ignore_index")
            if weights is not None:
                unused |= weights.cpu()[values.masked_fill(unused, 0)] == 0
            is_reduced = bool(node.saved("reduction"))
            yield Classes(values.masked_fill(unused, NO_LABEL), scores.shape[1], is_reduced, _dropped(node), line)
        elif node.kind == "Gather" and node.input().source({"Neg", *RESHAPES}).kind == "LogSoftmax":
            values, sizes = node.saved("index"), node.input().shape
            if values is not None and sizes and values.shape[-1] == 1:
                values = values.flatten().cpu()  # those that are ignored were set to 0, to be masked afterwards
                yield Classes(values.masked_fill(values == 0, NO_LABEL), sizes[-1], False, _dropped(node), line)


def _dropped(node: Node) -> tuple[int, ...] | None:
    sizes: list[int] = []
    while (node := node.input()).kind in {"Slice", "LogSoftmax", "Neg", "Mul", "Div", "Tanh", *RESHAPES, *TURNS}:
        if node.kind == "Slice" and node.saved("start"):
            if not node.shape:
                return None
            sizes.append(node.shape[node.saved("dim")])
    return None if _MOVES_POSITIONS.search(node.kind) else tuple(sizes)
