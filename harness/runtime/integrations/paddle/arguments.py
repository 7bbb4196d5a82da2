"""From a cell's config to paddlenlp's TrainingArguments."""

from __future__ import annotations

from typing import Any

from paddlenlp.trainer import TrainingArguments

from harness.errors import InputError
from harness.runtime.process.rank import checkpoints
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.options import passed_through

_DECIDED = {
    "fp16": "choose with precision=fp16",
    "bf16": "choose with precision=bf16",
    "device": "choose with device=cpu or device=cuda",
    "ignore_data_skip": "a resumed run always goes on with the next batch, at no cost",
    "dataloader_drop_last": "an epoch's last batch is always filled up from its first",
}


def training_arguments(job: Job, **defaults: object) -> TrainingArguments:
    """The cell's precision and `train` keys, then the job's `defaults`, then the user's `trainer.KEY`."""
    given = users_options(job)
    options = {**_from_config(job), **defaults, **given}
    # paddlenlp has one folder for all trackers.
    tracker = options["report_to"] if options["report_to"] in ("visualdl", "tensorboard") else "trackers"
    options.setdefault("logging_dir", str(job.out / tracker))
    try:
        return TrainingArguments(**options)
    except ValueError as error:
        if given:
            raise InputError(f"Trainer refuses its options (you set {', '.join(given)}): {error}") from error
        raise


def users_options(job: Job) -> dict[str, Any]:
    given = passed_through(job.spec.config["trainer"], TrainingArguments)
    for key in sorted(given.keys() & _DECIDED.keys()):
        raise InputError(f"trainer.{key} cannot be set: {_DECIDED[key]}.")
    return given


def _from_config(job: Job) -> dict[str, Any]:
    train, precision = job.config.train, job.config.precision
    micro_batch_size = job.spec.micro_batch_size or 1
    return {
        "output_dir": str(checkpoints.folder(job)),
        "device": "gpu" if job.device == "cuda" else "cpu",
        "seed": job.config.seed,
        "fp16": precision.autocast == "fp16",
        "bf16": precision.autocast == "bf16",
        # O2 casts the weights, and keeps float32 copies for the optimizer. O1 leaves them in float32.
        "fp16_opt_level": "O2" if precision.weights == precision.autocast else "O1",
        "max_steps": train.max_steps or -1,
        "num_train_epochs": train.epochs,
        "learning_rate": train.lr,
        "per_device_train_batch_size": micro_batch_size,
        "per_device_eval_batch_size": micro_batch_size,
        "gradient_accumulation_steps": (train.batch_size or job.ranks) // job.ranks // micro_batch_size,
        "ignore_data_skip": True,  # the batches start at the resumed step by themselves
        "logging_steps": 1,
        "save_steps": 200,
        "save_total_limit": 2,  # one to go back to while the next is being written
        "disable_tqdm": True,
        "report_to": "none",
    }
