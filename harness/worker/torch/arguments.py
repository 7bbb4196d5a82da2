"""From a cell's config to transformers' TrainingArguments."""

from __future__ import annotations

import copy
import math
import os
from typing import Any

from transformers import TrainingArguments

from harness.errors import InputError
from harness.worker import checkpoints
from harness.worker.context import Job
from harness.worker.options import passed_through
from harness.worker.torch import adapter, support


def training_arguments(job: Job, **defaults: Any) -> TrainingArguments:
    """The cell's precision, engine and `train` keys, then the job's `defaults`, then the user's `trainer.KEY`.

    Call it before loading the model: under ZeRO-3 it makes `from_pretrained` shard the weights as they load.
    """
    support.require_training(job)
    options = {**cells_options(job), **defaults, **users_options(job)}
    if checkpoints.latest(job) is not None:
        options["eval_on_start"] = False  # that would be the checkpoint's loss, not the one before training
    if token := options.pop("hub_token", None):
        os.environ["HF_TOKEN"] = token  # or Trainer would save it in every checkpoint's training_args.bin
    evaluates_first = options.pop("eval_on_start", False)
    try:
        arguments = TrainingArguments(**options)
    except ValueError as error:
        if not job.config.trainer:
            raise
        raise InputError(f"Trainer refuses its options (you set {', '.join(job.config.trainer)}): {error}") from error
    arguments.eval_on_start = evaluates_first  # set afterwards, since releases before 4.42 lack the option
    if job.config.parallel.engine == "dp" and job.device == "cpu":
        adapter.pretend_devices(arguments, job.order.ranks)
    return arguments


def users_options(job: Job) -> dict[str, Any]:
    return passed_through(job.order.config["trainer"], TrainingArguments, eval_on_start="bool")


def cells_options(job: Job) -> dict[str, Any]:
    config, order = job.config, job.order
    micro_batch_size = order.micro_batch_size or 1
    options = {
        "output_dir": str(checkpoints.folder(job)),
        "use_cpu": job.device == "cpu",
        "seed": config.seed,
        "fp16": config.precision.autocast == "fp16",
        "bf16": config.precision.autocast == "bf16",
        "max_steps": config.train.max_steps or -1,
        "num_train_epochs": config.train.epochs,
        "learning_rate": config.train.lr,
        "per_device_train_batch_size": micro_batch_size,
        "per_device_eval_batch_size": micro_batch_size,
        "gradient_accumulation_steps": (config.train.batch_size or order.ranks) // order.ranks // micro_batch_size,
        "deepspeed": _deepspeed_config(job),
        "save_steps": 200,
        "save_total_limit": 2,  # one to go back to while the next is being written
        "logging_steps": 1,
        "logging_nan_inf_filter": False,  # it would log a made-up loss in place of NaN
        "disable_tqdm": True,
        "report_to": "none",
    }
    if config.precision.autocast == "fp16":
        # The fused default hides that the scaler skipped a step, and lets the schedule run on.
        options["optim"] = "adamw_torch"
    if config.parallel.engine == "fsdp":
        options["fsdp"] = True if adapter.has_fsdp2() else "full_shard auto_wrap"
    return options


def _deepspeed_config(job: Job) -> dict[str, Any] | None:
    config = copy.deepcopy(job.order.deepspeed)
    floor = config["fp16"].get("min_loss_scale") if config else None
    if config and isinstance(floor, float) and not floor.is_integer() and not adapter.takes_fractional_loss_scale():
        config["fp16"]["min_loss_scale"] = math.ceil(floor)
        job.note(f"This DeepSpeed takes only a whole fp16.min_loss_scale, so {floor} becomes {math.ceil(floor)}.")
    return config
