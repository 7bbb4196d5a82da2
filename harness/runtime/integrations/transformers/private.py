"""The reaches into transformers."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager

import transformers
from transformers.integrations import deepspeed as zero

from harness.runtime.instrument.registry import assigned

VERSION = transformers.__version__


def pretend_devices(arguments: transformers.TrainingArguments, count: int) -> None:
    """Trainer chooses DataParallel by its count of GPUs, and has no setting for it."""
    arguments._n_gpu = count


def without_sharding() -> ContextManager[None]:
    """`from_pretrained` shards under ZeRO-3 while a global says so, which has a setter and no getter."""
    return assigned(zero, "_hf_deepspeed_config_weak_ref", None)


def save_checkpoint(trainer: transformers.Trainer) -> None:
    """Trainer has no public way to save one now. Asking through `control` would take another step first."""
    trainer._save_checkpoint(trainer.model_wrapped, None)


def compile_weight_renamings() -> None:
    """The first save or load compiles a thousand regular expressions, for every model that transformers knows."""
    with contextlib.suppress(ImportError):  # before version 5 there are none
        from transformers.conversion_mapping import get_checkpoint_conversion_mapping

        get_checkpoint_conversion_mapping("llama")


def has_fsdp2() -> bool:
    """Whether TrainingArguments builds the arguments of an FSDP2 plugin, which `enable_fsdp_on_cpu` needs."""
    return hasattr(transformers.TrainingArguments, "_process_fsdp_args")


def set_deepspeed_config(arguments: transformers.TrainingArguments, config: dict[str, Any]) -> None:
    """TrainingArguments fills each "auto" when it is made, which is before the batch is divided. This does so again."""
    filled = arguments.hf_deepspeed_config
    filled.config.update(config)
    filled.mismatches.clear()
    filled.trainer_config_process(arguments)


def deepspeed_config(arguments: transformers.TrainingArguments) -> dict[str, Any]:
    """The one that the engine will get."""
    return arguments.hf_deepspeed_config.config


ADAPTER_PATH = "_adapter_model_path"  # in `adapter_kwargs`: how an Auto class passes on the adapter that it was named


def make_plain(config: transformers.PretrainedConfig) -> None:
    """For a model that is only built: float32, and the attention that every class has. That has no public setter."""
    vars(config).update({key: None for key in ("dtype", "torch_dtype") if key in vars(config)})
    config._attn_implementation = "eager"


def choose_attention(config: object, choose: Callable[[object], object]) -> None:
    """A config keeps the attention that was asked for, in each of its parts, under a private name."""
    values = getattr(config, "__dict__", {})
    if values.get("_attn_implementation_internal"):
        values["_attn_implementation_internal"] = choose(values["_attn_implementation_internal"])
    for part in values.values():
        if isinstance(part, transformers.PretrainedConfig):
            choose_attention(part, choose)
