"""paddlenlp's Trainer in a script: it gets a reporter and, in a cell, the settings in its arguments."""

from __future__ import annotations

from types import ModuleType
from typing import Callable

import paddle
from paddlenlp.trainer import Trainer, TrainingArguments

from harness.protocol import events
from harness.protocol.observed import Observed
from harness.runtime.instrument.boundary import Boundary, Follower
from harness.runtime.instrument.registry import around
from harness.runtime.integrations.paddle import private as adapter
from harness.runtime.integrations.paddle.reporter import Reporter
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.process.rank.options import for_a_script, turned_off
from harness.runtime.process.rank.paddle import session


def follow(job: Job, package: ModuleType) -> None:
    monitor_of(job).sees_everything = True

    def train(trainer: Trainer, *_: object, **__: object) -> Follower:
        job.events.emit(events.Observed(Observed(loop="paddle", ranks=paddle.distributed.get_world_size())))
        if not (reporter := vars(trainer).get("cell_reporter")):
            reporter = trainer.cell_reporter = Reporter(job, trainer)
            trainer.add_callback(reporter)
            if job.config.train.max_steps:
                from harness.runtime.emulate import trainer_limit

                trainer.add_callback(trainer_limit.at_step(job, package.TrainerCallback))
        monitor_of(job).activity.meant_to_train = True
        reporter.training_ended((yield).error)

    Boundary().follow(package.Trainer, "train", train)


def configure(job: Job, package: ModuleType) -> None:
    follow(job, package)
    adapter.report_no_downloads()
    around(package.TrainingArguments, "__post_init__", lambda usual, arguments: _complete(job, usual, arguments))
    if job.spec.trial:
        for sampler in {paddle.io.BatchSampler, package.trainer.DistributedBatchSampler}:
            around(sampler, "__init__", _with_same_rows)


def _complete(job: Job, post_init: Callable[[TrainingArguments], None], arguments: TrainingArguments) -> None:
    session.require_support(job)
    session.join_ranks(job)
    autocast, trial = job.spec.precision.autocast, job.spec.trial
    settings = {
        "device": "gpu" if job.device == "cuda" else "cpu",
        "fp16": autocast == "fp16",
        "bf16": autocast == "bf16",
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
        "per_device_train_batch_size": arguments.per_device_train_batch_size * (trial.batch_times if trial else 1),
        **for_a_script(job, type(arguments)),
    }
    arguments.eval_steps = arguments.eval_steps or arguments.logging_steps  # its default, which must not become 1
    for key, value in settings.items():
        if (old := getattr(arguments, key)) != value and (old or value):
            job.change(key, old, value, turned_off(key) if key in ("fp16", "bf16") and old else None)
            setattr(arguments, key, value)
    post_init(arguments)


def _with_same_rows(usual: Callable[..., None], sampler: object, *arguments: object, **keywords: object) -> None:
    same = {"shuffle": False, "num_replicas": 1, "rank": 0}
    usual(sampler, *arguments, **{key: same.get(key, value) for key, value in keywords.items()})
