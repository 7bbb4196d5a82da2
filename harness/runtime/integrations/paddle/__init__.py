"""Paddle has no hooks, so of its loops only paddlenlp's Trainer is seen."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from harness.runtime.integrations import Integration

if TYPE_CHECKING:
    from harness.runtime.process.rank.context import Job


def _follow(job: Job, package: ModuleType) -> None:
    from harness.runtime.integrations.paddle import script

    script.follow(job, package)


def _configure(job: Job, package: ModuleType) -> None:
    from harness.runtime.integrations.paddle import script

    script.configure(job, package)


INTEGRATIONS = [
    Integration(
        "paddlenlp.trainer",
        needs=("Trainer.train", "Trainer.training_step", "Trainer.save_model", "Trainer.add_callback"),
        under_watch=_follow,
        in_cell=_configure,
        starts=("TrainingArguments.__post_init__",),
    ),
]
