"""Trains, then goes on once more from the first checkpoint, as a run does that was ended after it."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    train = script.Trainer.train

    def train_and_resume(trainer: Any) -> Any:
        train(trainer)
        first = f"{trainer.args.output_dir}/checkpoint-{trainer.args.save_steps}"
        return train(trainer, resume_from_checkpoint=first)

    script.Trainer.train = train_and_resume
