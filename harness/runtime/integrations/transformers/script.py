"""Makes each Trainer of a script take the cell's settings. It stays transformers' own class, unrepaired."""

from __future__ import annotations

from typing import Callable

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from harness.runtime.emulate import trainer_limit
from harness.runtime.instrument.registry import around, bound
from harness.runtime.integrations.deepspeed import zero
from harness.runtime.integrations.transformers import trainers, weights
from harness.runtime.integrations.transformers.preview import show_first_batch
from harness.runtime.integrations.transformers.private import deepspeed_config
from harness.runtime.integrations.transformers.settings import settings_of
from harness.runtime.process.confine.files import Files
from harness.runtime.process.confine.folders import point
from harness.runtime.process.rank import checkpoints
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of


def install(job: Job) -> None:
    def make(usual: Callable[..., None], trainer: Trainer, *arguments: object, **keywords: object) -> None:
        given = bound(usual, trainer, *arguments, **keywords).arguments
        if given.get("args") is None:
            given["args"] = TrainingArguments(output_dir="tmp_trainer")
        settings_of(job).settle(given["args"])
        if given.get("model") is not None:
            weights.fit(job, given["args"], given["model"])
        with trainers.joining(job, trainer):
            usual(**{**{name: value for name, value in given.items() if name != "kwargs"}, **given.get("kwargs", {})})

    def call_model_init(usual: Callable[..., torch.nn.Module], *arguments: object, **keywords: object) -> object:
        model = usual(*arguments, **keywords)
        weights.widen(job, model)
        return model

    def train(usual: Callable[..., object], trainer: Trainer, *arguments: object, **keywords: object) -> object:
        if job.spec.entry == "preview":
            show_first_batch(job, trainer)
            monitor_of(job).activity.has_shown_a_batch = True
            raise SystemExit(0)
        trainer_limit.apply(job, trainer, TrainerCallback)
        if vars(trainer.args).get("has_cells_deepspeed") and not job.config.deepspeed.config:
            zero.fill_sizes(deepspeed_config(trainer.args), trainer.model)
        if job.is_main:
            point(checkpoints.folder(job), Files(job.spec).stored(trainer.args.output_dir))
        if job.resume:
            monitor_of(job).meeting.wait()
        return usual(trainer, *arguments, **keywords)

    trainers.install(job)  # first, so that these are around it
    around(Trainer, "__init__", make)
    around(Trainer, "call_model_init", call_model_init)
    around(Trainer, "train", train)
