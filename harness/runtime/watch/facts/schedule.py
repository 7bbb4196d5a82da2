"""A learning rate's schedule, beside the run that it is meant for."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Plan(NamedTuple):
    at_least: int = 0  # updates that the job is sure to take
    updates: int | None = None  # all of them, unless it stops early
    epochs: int | None = None
    accumulation: int = 1


class Curve(NamedTuple):
    """Positions count the scheduler's own steps."""

    name: str
    warm_up: int = 0
    span: int | None = None  # the length that it was given: its total, its last milestone, or its step size
    end: int | None = None  # of its decay
    floor: float = 1.0  # the rate there, as a share of the peak
    shape: Literal["finite", "periodic", "stairs", "geometric", "flat", "unknown"] = "unknown"


class Pace(NamedTuple):
    """A scheduler has been seen to move."""

    curve: Curve
    plan: Plan
    per_update: float
    per_epoch: float  # of one that moves only between epochs
    ranks: int
    where: str | None


class Rate(NamedTuple):
    """With no `kind`, there is a schedule and nothing odd about it so far."""

    kind: Literal["never stepped", "not yet stepped", "other optimizer", "made anew", "zero", "negative"] | None = None
    where: str | None = None
    name: str = ""
    rate: float | None = None
    updates: int = 0
