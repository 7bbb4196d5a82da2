"""Guards of how a job ended, when it exits 0."""

from __future__ import annotations

import math

from harness.guards.old.base import Problem
from harness.guards.old.numbers import USUAL_CAUSES
from harness.runtime.watch.activity import Activity

OTHERS = ["no_training", "swallowed_error"]


def unseen_training(activity: Activity) -> str | None:
    """Why a job in which no step was seen may have trained all the same."""
    if activity.steps:
        return None
    if activity.failure:
        return f"No step was seen, since watching the job failed with {activity.failure}."
    if activity.other_gradients and not activity.backward_passes:
        return (
            "The job takes gradients with torch.func or torch.autograd.grad, and steps no optimizer. "
            "If it trains in that way, its steps cannot be followed."
        )
    return None


def non_finite_without_steps(activity: Activity, last_loss: float | None) -> Problem | None:
    if activity.steps:
        return None
    if not math.isfinite(last_loss or 0):
        return Problem(f"The last loss is {last_loss}. {USUAL_CAUSES}")
    if activity.nan_output:
        model, where = activity.nan_output
        causes = "weights from a training that diverged, an input that is not finite, or an overflow in fp16"
        return Problem(f"{model} returns nothing but NaN. Usual causes: {causes}.", where=where)
    return None


def no_training(activity: Activity) -> Problem | None:
    only_predicts = activity.has_called_a_model and not (activity.meant_to_train or activity.backward_passes)
    if activity.steps or (only_predicts and activity.has_predicted):
        return None
    if only_predicts:
        return Problem(
            "The job called a model in training mode, and made no optimizer. It counts as a job that predicts. "
            "If it was meant to train, it ended too early.",
            "note",
        )
    if activity.backward_passes:
        what = f"ran {activity.backward_passes} backward passes, and never updated a weight"
        causes = "optimizer.step() is never called, or it waits for more batches than there are"
    elif activity.meant_to_train:
        what = "made an optimizer, and ended before its first step"
        causes = "an exit on the way, an empty loader, an error that was caught, or a checkpoint that is already final"
    else:
        what = "neither trained a torch model nor predicted with one"
        causes = "an exit on the way, a main() that is never called, or work that is left to another process"
    return Problem(f"The job exited 0, but it {what}. Usual causes: {causes}.")


def nothing_seen(started_python: bool, started_framework: bool) -> str:
    if started_framework:
        return "The command exited 0, but none of its processes trained a model or predicted with one."
    if started_python:
        return "The command exited 0, but none of its Pythons imported torch or Paddle, so there was nothing to watch."
    return "The command started no Python, or only one that cannot be watched: under -I, -E or -S, or in a container."


def swallowed_error(activity: Activity) -> Problem | None:
    if activity.error is None:
        return None
    return Problem(
        f"Training ended in {activity.error.text}. The job caught that, took no further step, and exited 0. "
        "Mend the error, or let it end the job."
    )
