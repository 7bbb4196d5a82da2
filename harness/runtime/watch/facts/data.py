"""Of loaders, of random streams, and of the rows that are held out. With no `kind`, nothing odd."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Order(NamedTuple):
    kind: Literal["untold", "perhaps untold", "repeated", "sorted"] | None = None
    where: str | None = None


class Division(NamedTuple):
    """How a rank's loader comes by its share of the data that trains."""

    dividers: tuple[tuple[str, int], ...]  # each with its count of parts
    seed: int | None  # of a DistributedSampler that shuffles
    shuffles_all: int | None  # a checksum of the data, if the loader draws each of its rows
    has_epochs: bool
    where: str | None


class WorkerRows(NamedTuple):
    kind: Literal["same"] | None = None
    where: str | None = None
    workers: int = 0


class Streams(NamedTuple):
    kind: Literal["workers", "worker epochs", "reseeded"] | None = None
    where: str | None = None
    names: tuple[str, ...] = ()  # of the generators


class Draws(NamedTuple):
    """The loop drew random numbers in this step, before it called a model."""

    state: int
    where: str | None


class Overlap(NamedTuple):
    """An evaluation's distinct rows, beside those that train."""

    shared: float  # the share of them that train
    duplicates: float  # the share of the training rows that have a twin
    is_oversampled: bool  # some rows have several copies each, and the others none
    holds_training: bool  # it has all the training rows and more, as a prediction over the whole data does
    is_held_out: bool  # by its name, or by the loop that reads it
    has_split: bool  # the job holds a dataset that is so named
    where: str | None


class Miscount(NamedTuple):
    """An evaluation's loader that does not give each row once."""

    rows: int
    given: int  # by all ranks
    where: str | None
