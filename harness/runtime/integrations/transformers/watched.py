"""transformers' Trainer under `harness watch`, followed like any loop. In a cell, it is script/trainer.py's."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback

from harness.runtime.emulate.step_limit import step_limit_of
from harness.runtime.instrument.boundary import Follower
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.process.rank.torch.watching import watching_of


def install(job: Job, module: Any) -> None:
    class Stop(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step < state.max_steps and step_limit_of(job).is_reached():
                control.should_training_stop = True

    def train(trainer: Any, *_: Any, **__: Any) -> Follower:
        if step_limit_of(job).steps:
            trainer.add_callback(Stop())
        watching = watching_of(job)
        watching.begin_library_loop(getattr(trainer, "processing_class", None), trainer.label_names or ())
        yield from monitor_of(job).noting_errors()
        watching.end_library_loop()

    if job.spec.is_watch:
        watching_of(job).watcher.boundary.follow(module.Trainer, "train", train)
