"""What moved in a model's output when a part of one batch was changed. A `change` is relative to the output's size."""

from __future__ import annotations

from typing import NamedTuple


class Sight(NamedTuple):
    """Tokens were changed from `position` on."""

    position: int
    moved_from: int | None  # the first position with a target whose output moved
    lag: int  # the target of position i is the token at i + lag
    change: float
    layer: str | None
    excuse: str | None  # why it may be meant
    where: str | None


class Mixing(NamedTuple):
    """One row was changed, and this is what the others did."""

    change: float
    layer: str | None = None
    is_time_first: bool = False  # that layer has batch_first=False, and is given rows first
    is_ordered: bool = False  # a row's result also depends on its place in the batch
    is_softmax: bool = False  # the output sums to one over the rows
    excuse: str | None = None
    where: str | None = None


class Packing(NamedTuple):
    """A row's first document was changed, and this is what the next did."""

    change: float
    marked_by: str | None  # the input that marks the boundary. None for an end-of-text token alone
    layer: str | None
    excuse: str | None
    where: str | None


class Padding(NamedTuple):
    """A row was run again without its padding."""

    change: float
    tokens: int
    mask: str | None  # the input that marks them
    excuse: str | None
    where: str | None


class NoExperiment(NamedTuple):
    reason: str
    guard: str
