"""paddlenlp's Trainer takes a cell's settings in its arguments. Paddle has no hooks, so no other loop of it is seen."""

from __future__ import annotations

import math
from typing import Any, Callable

import paddle

from harness.protocol import events
from harness.protocol.observed import Observed
from harness.runtime.emulate.step_limit import say_cut
from harness.runtime.instrument.boundary import Boundary, Follower
from harness.runtime.instrument.registry import around
from harness.runtime.integrations.paddle import private as adapter
from harness.runtime.integrations.paddle.reporter import Reporter
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.process.rank.options import passed_through
from harness.runtime.process.rank.paddle import session


def install(job: Job, package: Any) -> None:
    monitor_of(job).sees_everything = True

    class Stop(package.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if (job.config.train.max_steps or math.inf) <= state.global_step < state.max_steps:
                say_cut(job, state.max_steps)
                control.should_training_stop = True

    def train(trainer: Any, *_: Any, **__: Any) -> Follower:
        job.events.emit(events.Observed(Observed(loop="paddle", ranks=paddle.distributed.get_world_size())))
        if not (reporter := vars(trainer).get("cell_reporter")):
            reporter = trainer.cell_reporter = Reporter(job, trainer)
            trainer.add_callback(reporter)
            if job.config.train.max_steps:
                trainer.add_callback(Stop())
        monitor_of(job).activity.meant_to_train = True
        reporter.training_ended((yield).error)

    Boundary().follow(package.Trainer, "train", train)
    if job.spec.is_watch:
        return
    adapter.report_no_downloads()
    around(package.TrainingArguments, "__post_init__", lambda usual, arguments: _complete(job, usual, arguments))
    if job.spec.trial:
        for sampler in {paddle.io.BatchSampler, package.trainer.DistributedBatchSampler}:
            around(sampler, "__init__", _with_same_rows)


def _complete(job: Job, post_init: Callable[[Any], None], arguments: Any) -> None:
    session.require_support(job)
    session.join_ranks(job)
    autocast, trial = job.spec.precision.autocast, job.spec.trial
    users = passed_through(job.spec.config["trainer"], type(arguments))
    if job.spec.in_matrix and users.get("max_steps") == job.config.train.max_steps:
        users.pop("max_steps", None)  # a limit, which never lengthens
    settings = {
        "device": "gpu" if job.device == "cuda" else "cpu",
        "fp16": autocast == "fp16",
        "bf16": autocast == "bf16",
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
        "per_device_train_batch_size": arguments.per_device_train_batch_size * (trial.batch_times if trial else 1),
        **users,
    }
    arguments.eval_steps = arguments.eval_steps or arguments.logging_steps  # its default, which must not become 1
    for key, value in settings.items():
        if (old := getattr(arguments, key)) != value and (old or value):
            warning = f"The script's {key} is turned off, so a fault that needs it cannot show."
            job.change(key, old, value, warning if key in ("fp16", "bf16") and old else None)
            setattr(arguments, key, value)
    post_init(arguments)


def _with_same_rows(usual: Callable[..., Any], sampler: Any, *arguments: Any, **keywords: Any) -> None:
    same = {"shuffle": False, "num_replicas": 1, "rank": 0}
    usual(sampler, *arguments, **{key: same.get(key, value) for key, value in keywords.items()})
