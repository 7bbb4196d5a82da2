"""Each rank holds the whole model, and the ranks average their gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness.protocol.observed import Observed
from harness.runtime.engines.base import Engine, is_a

if TYPE_CHECKING:
    import torch


class DistributedDataParallel(Engine):
    name = "ddp"
    frameworks = ("torch", "paddle")

    def recognise(self, model: torch.nn.Module) -> Observed | None:
        name = "DistributedDataParallel"
        return Observed(engine=name, parallel=self.name) if is_a(model, name) else None


ENGINES = [DistributedDataParallel()]
