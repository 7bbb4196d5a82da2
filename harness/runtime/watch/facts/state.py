"""What was loaded, resumed and saved. With no `kind`, all that should have been."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Load(NamedTuple):
    kind: (
        Literal[
            "nothing", "misnamed", "little", "random", "partly random", "itself", "overwritten", "partly overwritten"
        ]
        | None
    ) = None
    where: str | None = None
    names: tuple[str, ...] = ()  # of the model's tensors that are affected
    total: int = 0
    unused: tuple[str, ...] = ()  # of the checkpoint's


class Resumption(NamedTuple):
    kind: Literal["optimizer", "unused optimizer", "discarded", "scheduler", "scaler", "no scaler"] | None = None
    where: str | None = None
    evidence: str = ""


class Save(NamedTuple):
    kind: Literal["lacks", "part", "statistics", "untrained", "empty", "prefixed"] | None = None
    where: str | None = None
    names: tuple[str, ...] = ()
