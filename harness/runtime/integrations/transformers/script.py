"""Makes each Trainer of a script take the cell's settings. It stays transformers' own class, unrepaired."""

from __future__ import annotations

import functools
from typing import Any, Callable

from transformers import Trainer, TrainingArguments

from harness.runtime.emulate import trainer_limit as limit
from harness.runtime.instrument.registry import around, bound
from harness.runtime.integrations.deepspeed import zero
from harness.runtime.integrations.transformers import settings, trainers, weights
from harness.runtime.integrations.transformers.preview import show_first_batch
from harness.runtime.integrations.transformers.private import deepspeed_config
from harness.runtime.process.confine.files import Files
from harness.runtime.process.confine.folders import point
from harness.runtime.process.rank import checkpoints
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of

Method = Callable[..., Any]


def install(job: Job, files: Files) -> None:
    def make(usual: Method, trainer: Any, *arguments: Any, **keywords: Any) -> None:
        call = bound(usual, trainer, *arguments, **keywords)
        given = call.arguments
        if given.get("args") is None:
            given["args"] = TrainingArguments(output_dir="tmp_trainer")
        settings.settle(given["args"])
        if given.get("model") is not None:
            weights.fit(job, given["args"], given["model"])
        usual(**{**{name: value for name, value in given.items() if name != "kwargs"}, **given.get("kwargs", {})})
        trainers.attach(job, trainer)

    def call_model_init(usual: Method, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        model = usual(trainer, *arguments, **keywords)
        weights.widen(job, model)
        return model

    def train(usual: Method, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        if job.spec.entry == "preview":
            show_first_batch(job, trainer)
            monitor_of(job).activity.has_shown_a_batch = True
            raise SystemExit(0)
        limit.apply(job, trainer)
        if vars(trainer.args).get("has_cells_deepspeed") and not job.config.deepspeed.config:
            zero.fill_sizes(deepspeed_config(trainer.args), trainer.model)
        if job.is_main:
            point(checkpoints.folder(job), files.stored(trainer.args.output_dir))
        if job.resume:
            monitor_of(job).meeting.wait()
        return trainers.train(job, usual, trainer, *arguments, **keywords)

    around(Trainer, "__init__", make)
    around(Trainer, "call_model_init", call_model_init)
    around(Trainer, "train", train)
    for each in (
        trainers.create_accelerator_and_postprocess,
        trainers.get_batch_samples,
        trainers.compute_loss,
        trainers.evaluate,
    ):
        if hasattr(Trainer, each.__name__):
            around(Trainer, each.__name__, functools.partial(each, job))
