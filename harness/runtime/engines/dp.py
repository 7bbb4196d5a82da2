"""torch's DataParallel: one process drives several devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness.protocol.observed import Observed
from harness.protocol.spec import CellSpec
from harness.runtime.engines.base import Engine, is_a

if TYPE_CHECKING:
    import torch
    from transformers import TrainingArguments

_NO_REPLICAS = (
    "With no GPU, DataParallel makes no replicas. Trainer would double the loss to make up for them; "
    "the harness undoes that."
)


class DataParallel(Engine):
    name = "dp"
    fewest_ranks = 2  # Trainer takes its DataParallel branch for two devices or more
    has_process_group = False
    copies_model = True

    def recognise(self, model: torch.nn.Module) -> Observed | None:
        if not is_a(model, "DataParallel"):
            return None
        replicas = len(vars(model)["device_ids"])
        return Observed(
            engine="DataParallel", parallel=self.name, replicas=replicas, note=None if replicas else _NO_REPLICAS
        )

    def apply_to_arguments(self, spec: CellSpec, arguments: TrainingArguments) -> None:
        from harness.runtime.integrations.transformers import private as transformers

        if spec.device == "cpu" or spec.shares_gpu:
            transformers.pretend_devices(arguments, spec.ranks)


ENGINES = [DataParallel()]
