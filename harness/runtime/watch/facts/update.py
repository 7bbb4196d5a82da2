"""What became of the gradients between a backward pass and an optimizer's step. With no `kind`, nothing odd."""

from __future__ import annotations

from typing import Literal, NamedTuple


class GradientUse(NamedTuple):
    kind: Literal["stale", "emptied", "lost", "repeated", "shared", "foreign", "mixed", "scaled"] | None = None
    where: str | None = None
    names: tuple[str, ...] = ()
    amount: float = 0  # of the passes that were lost, or the scale
    other: str | None = None  # the line of the other backward pass, or of the step


class Exchanged(NamedTuple):
    """One value of a gradient, where a job changes its gradients by hand on several ranks."""

    own: float
    applied: float


class Clipping(NamedTuple):
    kind: Literal["scaled", "idle", "partial"] | None = None
    where: str | None = None
    limit: float = 0
    scale: float = 1


class Coverage(NamedTuple):
    kind: Literal["unregistered", "loose", "unowned", "rebuilt", "each step", "each epoch", "often"] | None = None
    where: str | None = None
    names: tuple[str, ...] = ()


class Rounding(NamedTuple):
    """Of the sampled 16-bit weights that had a gradient in each of some updates."""

    unchanged: float  # their share
    updates: int
    dtype: str
    rate: float
