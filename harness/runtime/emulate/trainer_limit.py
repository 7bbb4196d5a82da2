"""A Trainer's step limit. It only ever shortens a training, and gives none a length that it lacks."""

from __future__ import annotations

import math
from typing import Any

from transformers import TrainerCallback

from harness.runtime.emulate.step_limit import say_cut
from harness.runtime.process.rank.context import Job


def apply(job: Job, trainer: Any) -> None:
    """As `max_steps` where possible, so that the schedule and the last checkpoint fit the shorter run."""
    limit, arguments = job.config.train.max_steps, trainer.args
    if not limit or job.config.trainer.get("max_steps", limit) != limit:
        return
    steps = arguments.max_steps if arguments.max_steps > 0 else _steps_of_epochs(trainer)
    if steps is None:
        trainer.add_callback(_Stop(job, limit))
    elif steps > limit:
        say_cut(job, arguments.max_steps)
        arguments.max_steps = limit


def _steps_of_epochs(trainer: Any) -> int | None:
    arguments = trainer.args
    try:
        rows = len(trainer.train_dataset)
    except TypeError:
        return None
    batch = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
    return math.ceil(math.ceil(rows / batch) * arguments.num_train_epochs)


class _Stop(TrainerCallback):
    """For a loader of the script's own, whose length only Trainer learns."""

    def __init__(self, job: Job, limit: int) -> None:
        self._job, self._limit = job, limit

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._limit <= state.global_step < state.max_steps:
            say_cut(self._job, state.max_steps)
            control.should_training_stop = True
