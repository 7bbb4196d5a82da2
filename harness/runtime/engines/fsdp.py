"""torch's fully sharded data parallel, in both of its versions."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from harness.protocol.observed import Observed
from harness.protocol.spec import CellSpec
from harness.runtime.engines.base import Engine, is_a

if TYPE_CHECKING:
    import torch
    from transformers import Trainer


class FullySharded(Engine):
    name = "fsdp"
    shards_weights = True

    def recognise(self, model: torch.nn.Module) -> Observed | None:
        names = (name for name in ("FullyShardedDataParallel", "FSDPModule") if is_a(model, name))
        return next((Observed(engine=name, parallel=self.name) for name in names), None)

    def obstacle(self, spec: CellSpec) -> str | None:
        if spec.device != "cpu" or "transformers.training_args" not in sys.modules:
            return None
        from harness.runtime.integrations.transformers import private as transformers

        if not transformers.has_fsdp2():
            return f"The Trainer of transformers {transformers.VERSION} needs a GPU for FSDP."
        return None

    def options(self, spec: CellSpec) -> dict[str, Any]:
        from harness.runtime.integrations.transformers import private as transformers

        return {"fsdp": True if transformers.has_fsdp2() else "full_shard auto_wrap"}

    def apply_to_trainer(self, spec: CellSpec, trainer: Trainer) -> None:
        from harness.runtime.integrations import accelerate

        if spec.device == "cpu" and trainer.args.fsdp:
            accelerate.enable_fsdp_on_cpu(trainer)


ENGINES = [FullySharded()]
