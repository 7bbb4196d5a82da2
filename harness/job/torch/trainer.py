"""transformers' Trainer, made to run the cell that was asked for, with the repairs that a scenario wants."""

from __future__ import annotations

from typing import Any

import transformers
from transformers.integrations import is_deepspeed_zero3_enabled

from harness.job.torch import precision
from harness.runtime.integrations.transformers import trainers
from harness.runtime.process.rank.context import Job


class Trainer(transformers.Trainer):
    """Takes the job, then Trainer's own keyword arguments. `train()` goes on from the last checkpoint if asked to."""

    def __init__(self, job: Job, **arguments: Any) -> None:
        self.job = job
        super().__init__(**arguments)
        trainers.attach(job, self)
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

    def create_accelerator_and_postprocess(self) -> None:
        trainers.create_accelerator_and_postprocess(
            self.job, self._inherited("create_accelerator_and_postprocess"), self
        )

    def train(self, resume_from_checkpoint: Any = None, **arguments: Any) -> Any:
        checkpoint = resume_from_checkpoint or self.args.resume_from_checkpoint
        return trainers.train(self.job, self._inherited("train"), self, checkpoint, **arguments)

    def get_batch_samples(self, *arguments: Any, **keywords: Any) -> Any:
        return trainers.get_batch_samples(self.job, self._inherited("get_batch_samples"), self, *arguments, **keywords)

    def compute_loss(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        return trainers.compute_loss(
            self.job, self._inherited("compute_loss"), self, model, inputs, *arguments, **keywords
        )

    def evaluate(self, *arguments: Any, **keywords: Any) -> Any:
        return trainers.evaluate(self.job, self._inherited("evaluate"), self, *arguments, **keywords)

    def _inherited(self, name: str) -> Any:
        """As a plain function. A job may mix this class with another Trainer, such as Seq2SeqTrainer."""
        return getattr(super(Trainer, type(self)), name)
