"""Leaves `stage3_gather_16bit_weights_on_model_save` at DeepSpeed's default, which the harness would not."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    training_arguments = script.training_arguments

    def without_gathering(job: Any, **defaults: Any) -> Any:
        arguments = training_arguments(job, **defaults)
        arguments.hf_deepspeed_config.config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = False
        return arguments

    script.training_arguments = without_gathering
