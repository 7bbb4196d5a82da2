"""The reaches into transformers that a script needs. tests/scenarios/test_script.py runs each against the library."""

from __future__ import annotations

import sys
from typing import Any

import transformers
import transformers.trainer

_FOLLOW_THE_ARGUMENTS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")


def put_under_every_trainer(ours: type) -> None:
    """`ours` becomes the Trainer that is imported from now on, and the base of those that already derive from it."""
    theirs = transformers.trainer.Trainer
    for child in theirs.__subclasses__():
        if not issubclass(ours, child):
            child.__bases__ = tuple(ours if base is theirs else base for base in child.__bases__)
    # `transformers` is a lazy module: it remembers what it has given out, and otherwise asks `transformers.trainer`.
    modules: list[Any] = [transformers, sys.modules["transformers"], transformers.trainer]
    for module in modules:
        module.Trainer = ours


def fill_deepspeed_config_again(arguments: Any, original: Any) -> None:
    """TrainingArguments fills each "auto" when it is made, which is before the batch is divided."""
    filled = arguments.hf_deepspeed_config
    filled.config.update({key: original[key] for key in _FOLLOW_THE_ARGUMENTS})
    filled.mismatches.clear()
    filled.trainer_config_process(arguments)
