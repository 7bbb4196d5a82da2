"""What the guards are told of a step. Every rank gets the same facts, so all trip together and can still save."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterable, NamedTuple, Sequence


class Row(NamedTuple):
    """Checksums of one sample, which do not depend on its padding."""

    exact: int
    stable: int  # without what a pipeline usually draws at random: masked tokens, and floats such as pixels


@dataclass
class Share:
    """One rank's part of a step, over all of its micro-batches."""

    loss: float = 0.0
    rows: list[Row] = field(default_factory=list)
    labels: int | None = None
    lost_to_no_labels: bool = False  # a micro-batch had no label, and its mean over none is NaN
    ends: int = 0  # end-of-text tokens that close a labelled stretch, and are not padding
    ends_learned: int = 0
    bad_gradients: list[str] = field(default_factory=list)
    any_gradient: bool = False
    chance: str | None = None  # what makes this rank's loss depend on more than weights and samples


@dataclass
class Parameter:
    """One tensor's history since training began."""

    trainable_steps: int = 0
    gradient: float | None = None  # the largest root mean square; None if backward never reached it
    applied_gradient: float = 0.0  # the same, in steps that could move it
    moved: bool = False
    finite: bool = True
    fingerprint: object = None
    resolution: float = 0.0  # the least change that its smaller values can hold
    is_half: bool = False


@dataclass
class Step:
    number: int
    taken: int  # by this call of train(), which may have resumed
    epoch: int | None  # None for a stream
    shares: Sequence[Share]
    learning_rate: float = 0.0
    skipped: bool = False
    scale: float | None = None  # the gradient scaler's, if there is one
    parameters: Sequence[dict[str, Parameter]] = ()  # for each rank, in the steps that read the weights

    @property
    def loss(self) -> float:
        return sum(share.loss for share in self.shares) / len(self.shares)

    @property
    def rows(self) -> list[Row]:
        return [row for share in self.shares for row in share.rows]


class Guard:
    """Each method returns what is wrong, or None, or raises `Blind`."""

    name: str
    reads_weights = False

    def after_step(self, step: Step) -> str | None:
        raise NotImplementedError

    def at_end(self, step: Step) -> str | None:
        """`step` is the last one again, with the weights read."""
        return None


def some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")
