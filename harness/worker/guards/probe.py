"""What the guards need from a framework."""

from __future__ import annotations

import abc
from typing import Any, Mapping, NamedTuple, TypeVar

from harness.worker.guards.batches import Reader

Fact = TypeVar("Fact")


class Values(NamedTuple):
    """Of the part of a tensor that this rank holds."""

    layout: object  # fingerprints can be compared only while this stays the same
    fingerprint: object
    resolution: float
    is_half: bool


class Probe(abc.ABC):
    """Made once the engine has wrapped the model."""

    parameters: Mapping[str, Any]
    reader: Reader
    rows_per_step: int  # of all ranks
    is_replicated: bool
    is_adaptive: bool  # the optimizer's step is about the learning rate, whatever the gradient's size
    has_master_weights: bool

    def close(self) -> None:  # noqa: B027
        """Take away whatever was attached to the model."""

    @abc.abstractmethod
    def gather(self, fact: Fact) -> list[Fact]:
        """Every rank's."""

    @abc.abstractmethod
    def arrays(self, inputs: Any) -> dict[str, Any]:
        """A micro-batch's tensors as numpy's. Large ones of floats may be thinned out."""

    @abc.abstractmethod
    def trains(self, parameter: Any) -> bool: ...

    @abc.abstractmethod
    def values(self, parameter: Any) -> Values: ...

    @abc.abstractmethod
    def is_finite(self, parameter: Any) -> bool: ...

    @abc.abstractmethod
    def some_values(self, parameter: Any) -> list[float]:
        """A few of the whole tensor's, the same under every engine. Every rank calls this."""

    @abc.abstractmethod
    def gradients(self) -> dict[str, float]:
        """Each one's root mean square, unscaled, once a step's backward passes are done."""

    @abc.abstractmethod
    def clear_gradients(self) -> None:
        """So that the optimizer's next step spoils no weight."""

    @abc.abstractmethod
    def scale(self) -> float | None:
        """The gradient scaler's, if there is one."""
