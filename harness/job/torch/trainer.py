"""transformers' Trainer, made to run the cell that was asked for, with the repairs that a scenario wants."""

from __future__ import annotations

import transformers
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.trainer_utils import TrainOutput

from harness.job.torch import precision
from harness.runtime.integrations.transformers import trainers
from harness.runtime.process.rank.context import Job


class Trainer(transformers.Trainer):
    """Takes the job, then Trainer's own keyword arguments. `train()` goes on from the last checkpoint if asked to."""

    def __init__(self, job: Job, **arguments: object) -> None:
        self.job = job
        with trainers.joining(job, self):
            super().__init__(**arguments)
        autocast = "fp16" if self.args.fp16 else "bf16" if self.args.bf16 else None
        if autocast and self.args.n_gpu > 1 and job.config.parallel.dp_autocast:
            # Trainer's DataParallel branch skips the call that installs autocast.
            precision.install_autocast(self.model, job.device, autocast)
            job.change("autocast under DataParallel", None, autocast)
        if autocast and is_deepspeed_zero3_enabled():
            # The other stages cast every weight, and keep float32 copies of those that train. This one casts only what
            # it sharded at load, and would leave adapters that were added later computing in float32.
            precision.cast_trainable(self.model, autocast)
            job.change("trainable weights", job.config.precision.adapters, autocast)

    def train(self, resume_from_checkpoint: str | bool | None = None, **arguments: object) -> TrainOutput:
        return super().train(resume_from_checkpoint or self.args.resume_from_checkpoint, **arguments)
