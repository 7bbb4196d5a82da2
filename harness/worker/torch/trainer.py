"""transformers' Trainer, made to run the cell that was asked for and to prove it."""

from __future__ import annotations

from typing import Any

import transformers
from accelerate import DistributedType
from transformers.integrations import is_deepspeed_zero3_enabled

from harness.errors import InputError
from harness.worker import checkpoints
from harness.worker.context import Job
from harness.worker.torch import adapter, precision
from harness.worker.torch.reporter import Reporter


class Trainer(transformers.Trainer):
    """Takes the job, then Trainer's own keyword arguments. `train()` goes on from the last checkpoint if asked to."""

    def __init__(self, job: Job, **arguments: Any) -> None:
        self.job = job
        super().__init__(**arguments)
        self.add_callback(Reporter(job, self))
        autocast = "fp16" if self.args.fp16 else "bf16" if self.args.bf16 else None
        if autocast and self.args.n_gpu > 1 and job.config.parallel.dp_autocast:
            # Trainer's DataParallel branch skips the call that installs autocast.
            precision.install_autocast(self.model, job.device, autocast)
        if autocast and is_deepspeed_zero3_enabled():
            # The other stages cast every weight, and keep float32 copies of those that train. This one casts only what
            # it sharded at load, and would leave adapters that were added later computing in float32.
            precision.cast_trainable(self.model, autocast)

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if self.job.device != "cpu":
            return
        if self.args.fsdp:
            adapter.enable_fsdp_on_cpu(self)
        if self.args.deepspeed and self.accelerator.distributed_type != DistributedType.DEEPSPEED:
            adapter.enable_deepspeed_on_cpu(self)
        if self.args.fp16 and not self.is_deepspeed_enabled:
            adapter.enable_fp16_on_cpu(self.accelerator)

    def train(self, resume_from_checkpoint: Any = None, **arguments: Any) -> Any:
        latest = checkpoints.prepare_resume(self.job)
        if latest and 0 < self.args.max_steps < checkpoints.step_of(latest):
            raise InputError(f"train.max_steps is {self.args.max_steps}, but the run is already at {latest.name}.")
        chosen = str(latest) if latest else resume_from_checkpoint or self.args.resume_from_checkpoint
        return super().train(resume_from_checkpoint=chosen, **arguments)

    def get_batch_samples(self, *arguments: Any, **keywords: Any) -> Any:
        if self.state.global_step >= self.state.max_steps:
            # Resumed from the checkpoint of its last step, Trainer would take one more.
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*arguments, **keywords)

    def compute_loss(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        if self.job.device == "cpu" and self.args.n_gpu > 1 and keywords.get("num_items_in_batch") is not None:
            # Trainer multiplies the loss by the number of replicas, of which a CPU has none.
            keywords["num_items_in_batch"] = keywords["num_items_in_batch"] * self.args.n_gpu
        return super().compute_loss(model, inputs, *arguments, **keywords)

    def evaluate(self, *arguments: Any, **keywords: Any) -> Any:
        self.job.phase("evaluate")
        metrics = super().evaluate(*arguments, **keywords)
        self.job.phase("save" if self.control.should_save else "train" if self.is_in_train else "finish")
        return metrics
