"""Of what a loss is given."""

from __future__ import annotations

from typing import NamedTuple


class Shapes(NamedTuple):
    """A loss that compares value with value."""

    loss: str
    given: tuple[int, ...]  # the prediction's, or the target's if that is the one that was stretched
    compared: tuple[int, ...]  # after broadcasting
    is_crossed: bool  # both were stretched, so each row meets every row's target
    where: str | None = None


class Scores(NamedTuple):
    """A loss that wants its input on a certain scale."""

    loss: str
    wants: str
    gets: str | None  # None if nothing speaks against it
    where: str | None = None


class ClassAxis(NamedTuple):
    classes: int
    flaw: str | None  # "scrambled", "unnormalized", "targets" or "rows"
    where: str | None = None


class TargetRange(NamedTuple):
    """Of a binary cross-entropy."""

    least: float
    most: float
    where: str | None = None


class Shift(NamedTuple):
    lag: int  # the target of position i is the token at i + lag
    is_causal: bool  # by the model's class
    is_alone: bool  # the loss has no other term with tokens for targets
    where: str | None


class PaddedTargets(NamedTuple):
    targets: int
    padded: int
    token: int | None
    is_declared: bool  # a mask or the model says that it is padding
    where: str | None


class InvertedMask(NamedTuple):
    token: int
    where: str | None


class Ends(NamedTuple):
    """How the rows of one batch begin and end."""

    rows: int
    doubled_starts: int
    start: int | None
    is_declared: bool  # that token is the model's or the tokenizer's first
    doubled_ends: int
    where: str | None


class Unlabelled(NamedTuple):
    rows: int
    empty: int
    where: str | None
