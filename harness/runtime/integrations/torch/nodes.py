"""The reaches into the nodes of torch's graph, which say what they keep only under private names."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Collection

import torch

RESHAPES = {"View", "UnsafeView", "ReshapeAlias", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Alias"}
TURNS = {"Transpose", "Permute", "T"}
PICKS = {"Slice", "Select", "Index"}
_LINE = "harness.line"


@dataclass(frozen=True)
class Node:
    """An operation in a graph. That of a tensor which needs no gradient is false, and has no kind."""

    raw: torch.autograd.graph.Node | None

    def __bool__(self) -> bool:
        return self.raw is not None

    @property
    def kind(self) -> str:
        return re.sub(r"Backward\d*$", "", self.raw.name()) if self.raw else ""

    @property
    def inputs(self) -> list[Node]:
        return [Node(each) for each, _ in self.raw.next_functions] if self.raw else []

    def input(self, number: int = 0) -> Node:
        return next(iter(self.inputs[number:]), Node(None))

    def source(self, passed: Collection[str]) -> Node:
        """The first from here on that is of another kind."""
        return self.input().source(passed) if self.kind in passed else self

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of what its operation returned. Older releases do not say."""
        described = getattr(self.raw, "_input_metadata", [])
        return tuple(described[0].shape) if len(described) == 1 and not described[0].is_nested_tensor else None

    def saved(self, name: str) -> Any:
        """None if it is not kept. Reading one that was saved through a hook could make checkpointing recompute it."""
        if getattr(getattr(self.raw, f"_raw_saved_{name}", None), "unpack_hook", None):
            return None
        return _signed(getattr(self.raw, f"_saved_{name}", None))

    @property
    def line(self) -> str | None:
        """The user's, if `mark` was given it."""
        return self._metadata.get(_LINE)

    def mark(self, line: str | None) -> None:
        self._metadata[_LINE] = line

    @property
    def _metadata(self) -> dict[str, str | None]:
        found = getattr(self.raw, "metadata", None)
        return found if isinstance(found, dict) else {}


def _signed(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_signed, value))
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value
