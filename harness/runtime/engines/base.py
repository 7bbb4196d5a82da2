"""What an engine says of itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from harness.protocol.observed import Observed
from harness.protocol.spec import CellSpec

if TYPE_CHECKING:
    import torch
    from transformers import Trainer, TrainingArguments


class Engine:
    name: str
    ranks = 2  # unless the user says otherwise
    fewest_ranks = 1
    takes_ranks = True
    has_process_group = True  # and a process for each rank
    shards_weights = False
    copies_model = False  # in each step, so that a module's state does not last
    zero_stage: int | None = None
    needs: tuple[str, ...] = ()  # modules
    frameworks: tuple[str, ...] = ("torch",)

    def recognise(self, model: torch.nn.Module) -> Observed | None:
        """From the model itself, and never from the settings."""
        return None

    def obstacle(self, spec: CellSpec) -> str | None:
        """Why the libraries at hand cannot train under it."""
        return None

    def prepare(self, spec: CellSpec) -> None:
        """Once the process group is there, and before the model is."""

    def options(self, spec: CellSpec) -> dict[str, Any]:
        """For transformers' TrainingArguments."""
        return {}

    def apply_to_arguments(self, spec: CellSpec, arguments: TrainingArguments) -> None:
        """What no option can say."""

    def apply_to_trainer(self, spec: CellSpec, trainer: Trainer) -> None:
        """Once the Trainer has its accelerator."""


def is_a(model: torch.nn.Module, class_name: str) -> bool:
    """By name, so that the class's library need not be there."""
    return any(kind.__name__ == class_name for kind in type(model).__mro__)
