"""The step limit of transformers' or paddlenlp's Trainer. It only ever shortens a training."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Callable

from harness.runtime.emulate.step_limit import say_cut, step_limit_of
from harness.runtime.process.rank.context import Job

if TYPE_CHECKING:
    from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState


def apply(job: Job, trainer: Trainer, base: type[TrainerCallback]) -> None:
    """As `max_steps` where possible, so that the schedule and the last checkpoint fit the shorter run."""
    limit, arguments = job.config.train.max_steps, trainer.args
    if not limit or job.config.trainer.get("max_steps", limit) != limit:
        return
    steps = arguments.max_steps if arguments.max_steps > 0 else _steps_of_epochs(trainer)
    if steps is None:  # a loader of the script's own, whose length only Trainer learns
        trainer.add_callback(at_step(job, base))
    elif steps > limit:
        say_cut(job, arguments.max_steps)
        arguments.max_steps = limit


def at_step(job: Job, base: type[TrainerCallback]) -> TrainerCallback:
    """A callback that goes by Trainer's own count."""

    def is_reached(state: TrainerState) -> bool:
        if state.global_step < job.config.train.max_steps:
            return False
        say_cut(job, state.max_steps)
        return True

    return _stopping(base, is_reached)


def after_counted_steps(job: Job, base: type[TrainerCallback]) -> TrainerCallback:
    """A callback for a Trainer that is followed like any other loop, and may have resumed beyond the limit."""
    return _stopping(base, lambda _: step_limit_of(job).is_reached())


def _stopping(base: type[TrainerCallback], is_reached: Callable[[TrainerState], bool]) -> TrainerCallback:
    def on_step_end(_self: object, _args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if state.global_step < state.max_steps and is_reached(state):
            control.should_training_stop = True

    return type("Stop", (base,), {"on_step_end": on_step_end})()


def _steps_of_epochs(trainer: Trainer) -> int | None:
    arguments = trainer.args
    try:
        rows = len(trainer.train_dataset)
    except TypeError:
        return None
    batch = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
    return math.ceil(math.ceil(rows / batch) * arguments.num_train_epochs)
