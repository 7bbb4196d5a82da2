"""What any transformers Trainer needs to be a cell. Each function stands around the method of the same name."""

from __future__ import annotations

from typing import Any, Callable

from harness.errors import InputError
from harness.runtime import engines
from harness.runtime.integrations import accelerate
from harness.runtime.integrations.transformers.reporter import Reporter
from harness.runtime.process.rank import checkpoints
from harness.runtime.process.rank.context import Job

Method = Callable[..., Any]


def attach(job: Job, trainer: Any) -> None:
    if not _reporter(trainer):
        trainer.add_callback(Reporter(job, trainer))


def create_accelerator_and_postprocess(job: Job, usual: Method, trainer: Any) -> None:
    usual(trainer)
    engines.named(job.spec.parallel.engine).apply_to_trainer(job.spec, trainer)
    if job.device == "cpu" and trainer.args.fp16 and not trainer.is_deepspeed_enabled:
        accelerate.enable_fp16_on_cpu(trainer.accelerator)


def train(
    job: Job, usual: Method, trainer: Any, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any
) -> Any:
    latest = checkpoints.prepare_resume(job)
    if latest and 0 < trainer.args.max_steps < checkpoints.step_of(latest):
        raise InputError(f"train.max_steps is {trainer.args.max_steps}, but the run is already at {latest.name}.")
    attach(job, trainer)  # again, if the job has replaced its callbacks
    with _reporter(trainer).noting_errors():
        return usual(trainer, str(latest) if latest else resume_from_checkpoint, *arguments, **keywords)


def get_batch_samples(job: Job, usual: Method, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    if job.resume and trainer.state.global_step >= trainer.state.max_steps:
        # Resumed from the checkpoint of its last step, Trainer would take one more.
        trainer.control.should_training_stop = True
        return [], None
    return usual(trainer, *arguments, **keywords)


def compute_loss(job: Job, usual: Method, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    if job.device == "cpu" and trainer.args.n_gpu > 1 and keywords.get("num_items_in_batch") is not None:
        # Trainer multiplies the loss by the number of replicas, of which a CPU has none.
        keywords["num_items_in_batch"] = keywords["num_items_in_batch"] * trainer.args.n_gpu
    return usual(trainer, *arguments, **keywords)


def evaluate(job: Job, usual: Method, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    job.phase("evaluate")
    metrics = usual(trainer, *arguments, **keywords)
    job.phase("save" if trainer.control.should_save else "train" if trainer.is_in_train else "finish")
    return metrics


def _reporter(trainer: Any) -> Any:
    return next((each for each in trainer.callback_handler.callbacks if isinstance(each, Reporter)), None)
