"""Lays the cell's settings over the script's TrainingArguments, and leaves the rest as the script has it."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from harness.errors import InputError
from harness.worker.confine.mirror import Mirror
from harness.worker.context import Job
from harness.worker.options import passed_through
from harness.worker.split import Split, divide
from harness.worker.torch import adapter, support
from harness.worker.torch.arguments import cells_options
from harness.worker.torch.script.adapter import fill_deepspeed_config_again

_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
# Of the harness's options, those that make the cell what it is, or that the guards and the log need.
_IMPOSED = ("use_cpu", "fp16", "bf16", "deepspeed", "logging_steps", "logging_nan_inf_filter", "disable_tqdm")


class Settings:
    def __init__(self, job: Job, mirror: Mirror, vary_split: bool) -> None:
        self._job, self._mirror, self._vary_split = job, mirror, vary_split
        self._said: set[str] = set()
        self._completed = False  # after that, arguments may be copies of ours

    def install(self) -> None:
        """When the script makes its arguments, since ZeRO-3 must be known before the model loads."""
        real = TrainingArguments.__post_init__

        @functools.wraps(real)
        def __post_init__(arguments: Any) -> None:
            self._complete(arguments, real)

        TrainingArguments.__post_init__ = __post_init__

    def settle(self, arguments: Any) -> None:
        """When a Trainer takes them, since the script may have changed them since."""
        for key, value in vars(arguments).get("cell_settings", {}).items():
            setattr(arguments, key, value)
        self._limit_steps(arguments)
        self._place_output(arguments)
        self._divide_batch(arguments)
        if arguments.deepspeed:
            fill_deepspeed_config_again(arguments, self._job.order.deepspeed)
        if self._job.config.parallel.engine == "dp" and self._job.device == "cpu":
            adapter.pretend_devices(arguments, self._job.order.ranks)

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._job.note(text)

    def _complete(self, arguments: Any, post_init: Any) -> None:
        job = self._job
        support.require_training(job)
        os.environ.pop("ACCELERATE_USE_CPU", None)  # use_cpu takes over: with this, accelerate would drop DeepSpeed
        if job.config.parallel.engine in ("single", "dp"):
            os.environ.pop("LOCAL_RANK", None)  # from the script's own init_process_group: Trainer would start DDP
        users = passed_through(job.order.config["trainer"], type(arguments))
        imposed = self._imposed(arguments)
        for key, value in {**imposed, **users}.items():
            setattr(arguments, key, value)
        self._limit_steps(arguments)
        try:
            post_init(arguments)
        except ValueError as error:
            if not any(key in str(error) for key in users):
                raise
            raise InputError(f"Trainer refuses its options (you set {', '.join(users)}): {error}") from error
        self._place_output(arguments)
        self._completed = True
        kept = [key for key in [*imposed, *users] if key not in (*_BATCH, "eval_steps")]
        arguments.cell_settings = {key: getattr(arguments, key) for key in kept}

    def _imposed(self, arguments: Any) -> dict[str, Any]:
        job, cells = self._job, cells_options(self._job)
        options = {key: cells[key] for key in _IMPOSED}
        options.update(logging_strategy="steps", report_to="none", push_to_hub=False)
        options["fsdp"] = (arguments.fsdp or cells["fsdp"]) if "fsdp" in cells else ""
        for half in ("fp16", "bf16"):
            options[f"{half}_full_eval"] = getattr(arguments, f"{half}_full_eval") and options[half]
        if "optim" in cells and arguments.optim == "adamw_torch_fused":
            options["optim"] = cells["optim"]
        if job.device == "cpu":
            options.update(tf32=None, ddp_backend=None)
        if not arguments.eval_steps and arguments.logging_steps:
            options["eval_steps"] = arguments.logging_steps  # its default, which must not become every step
        if arguments.deepspeed and not (job.config.deepspeed.config or self._completed):
            self.note("The script's DeepSpeed config is not used. Give it as deepspeed.config=FILE to test it.")
        return options

    def _limit_steps(self, arguments: Any) -> None:
        limit = self._job.config.train.max_steps
        if limit and "max_steps" not in self._job.config.trainer and not 0 < arguments.max_steps < limit:
            arguments.max_steps = limit

    def _place_output(self, arguments: Any) -> None:
        arguments.output_dir = self._mirror.to_change(os.fspath(arguments.output_dir) or ".")
        if self._job.config.train.max_steps:
            # A script that resumes by itself would begin beyond the limit, and take no step.
            for earlier in Path(arguments.output_dir).glob("checkpoint-*"):
                if self._mirror.target(str(earlier)):
                    earlier.unlink(missing_ok=True)

    def _divide_batch(self, arguments: Any) -> None:
        job, train = self._job, self._job.config.train
        now = Split(*(getattr(arguments, key) for key in _BATCH))
        if list(now) == vars(arguments).get("cell_split"):
            return  # for an earlier Trainer
        own = Split(*(job.config.trainer.get(key, value) for key, value in zip(_BATCH, now)))
        config = getattr(arguments, "accelerator_config", None)
        ranks = 1 if getattr(config, "split_batches", False) else job.order.ranks  # then accelerate divides it
        # Where no split differs in both, ZeRO's cells differ in one and the rest in the other.
        vary = "accumulation" if job.order.deepspeed else "micro_batch_size"
        if train.batch_size:
            split = divide(Split(train.batch_size, 1), ranks, train.micro_batch_size)
        else:
            split = divide(own, ranks, train.micro_batch_size, vary if self._vary_split else None)
        arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps = split
        arguments.cell_split = list(split)  # plain, since Trainer pickles its arguments
        job.record(batch_size=ranks * split.micro_batch_size * split.accumulation, **split._asdict())
