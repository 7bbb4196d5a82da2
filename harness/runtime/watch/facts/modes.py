"""The modes in which models were trained and evaluated. With no `kind`, the right one."""

from __future__ import annotations

from typing import Literal, NamedTuple


class TrainingMode(NamedTuple):
    kind: Literal["left", "will be left", "as loaded", "chosen"] | None = None
    where: str | None = None  # of the call that chose evaluation mode
    layers: tuple[str, ...] = ()


class EvaluationMode(NamedTuple):
    kind: Literal["training", "perhaps", "teacher", "always drops", "statistics", "updates"] | None = None
    where: str | None = None
    layers: tuple[str, ...] = ()
    has_statistics: bool = False
