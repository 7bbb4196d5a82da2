"""DeepSpeed's stages of ZeRO. Stage 0 shards nothing."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from harness.protocol.observed import Observed
from harness.protocol.spec import CellSpec
from harness.runtime.engines.base import Engine, is_a

if TYPE_CHECKING:
    from deepspeed import DeepSpeedEngine
    from transformers import Trainer


class Zero(Engine):
    needs = ("deepspeed",)

    def __init__(self, stage: int) -> None:
        self.name, self.zero_stage, self.shards_weights = f"zero{stage}", stage, stage == 3

    def recognise(self, model: DeepSpeedEngine) -> Observed | None:
        if not is_a(model, "DeepSpeedEngine"):
            return None
        stage = int(model.zero_optimization_stage())
        return Observed(engine="DeepSpeedEngine", parallel=f"zero{stage}" if stage else "ddp", zero_stage=stage)

    def prepare(self, spec: CellSpec) -> None:
        import deepspeed

        from harness.runtime.integrations.deepspeed.private import allow_on_cpu

        if spec.device == "cpu":
            allow_on_cpu()
        deepspeed.init_distributed(spec.backend, auto_mpi_discovery=False)

    def options(self, spec: CellSpec) -> dict[str, Any]:
        return {"deepspeed": copy.deepcopy(spec.deepspeed)}

    def apply_to_trainer(self, spec: CellSpec, trainer: Trainer) -> None:
        from harness.runtime.integrations import accelerate

        if spec.device == "cpu" and trainer.args.deepspeed:
            accelerate.enable_deepspeed_on_cpu(trainer)


ENGINES = [Zero(0), Zero(1), Zero(2), Zero(3)]
