"""The facts of a run, before anyone judges them."""

from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["exception", "hang", "crash", "guard"]
_LONGEST_SUMMARY = 400


@dataclass(frozen=True)
class Failure:
    kind: Kind
    type: str  # the exception's class, the signal's name or the guard's name
    message: str
    frames: tuple[str, ...] = ()  # outermost first, each "FILE:LINE in FUNCTION: SOURCE"
    phase: str | None = None
    step: int | None = None
    rank: int = 0

    def __str__(self) -> str:
        where = f"at step {self.step}" if self.step is not None else f"in phase {self.phase}"
        name = f"guard {self.type}" if self.kind == "guard" else self.type
        message = " ".join(self.message.split())
        return f"{name} {where}: {message[:_LONGEST_SUMMARY]}{'…' * (len(message) > _LONGEST_SUMMARY)}"


@dataclass(frozen=True)
class Outcome:
    """With no `failure`, `unsupported` or `error`, every rank finished and exited cleanly."""

    failure: Failure | None = None
    unsupported: str | None = None
    error: str | None = None
    observed: tuple[dict[str, Any], ...] = ()  # one for each rank
    metrics: dict[str, Any] = field(default_factory=dict)
    peak_memory_mb: int | None = None
    guards: dict[str, str] = field(default_factory=dict)  # the state of each that has spoken
    basis: dict[str, Any] = field(default_factory=dict)  # the first weights and samples, for `agreement`
