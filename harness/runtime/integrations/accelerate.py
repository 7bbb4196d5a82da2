"""The reaches into accelerate. On a CPU it accepts a setting and silently runs something else."""

from __future__ import annotations

from typing import Any

import torch
from accelerate import DistributedType, PartialState


def enable_fp16_on_cpu(accelerator: Any) -> None:
    """accelerate installs neither autocast nor a gradient scaler for fp16 on a CPU, so the job runs in float32."""
    accelerator.native_amp = True
    accelerator.scaler = torch.amp.GradScaler("cpu")


def start_fsdp_on_cpu(accelerator: Any, plugin: Any) -> None:
    """accelerate drops the FSDP plugin on a CPU, so the job runs under DDP."""
    state = accelerator.state
    if state.mixed_precision != "no":
        plugin.set_mixed_precision(state.mixed_precision)
    state.fsdp_plugin = plugin
    state.distributed_type = PartialState().distributed_type = DistributedType.FSDP


def enable_fsdp_on_cpu(trainer: Any) -> None:
    from accelerate.utils import FullyShardedDataParallelPlugin

    start_fsdp_on_cpu(trainer.accelerator, FullyShardedDataParallelPlugin(**trainer.args.fsdp_plugin_args))
    trainer.is_fsdp_enabled = True


def start_deepspeed_on_cpu(accelerator: Any, plugin: Any) -> None:
    """Before 1.0, accelerate keeps DeepSpeed's plugin on a CPU but never starts its engine."""
    if accelerator.distributed_type != DistributedType.DEEPSPEED:
        accelerator.state.distributed_type = PartialState().distributed_type = DistributedType.DEEPSPEED
        accelerator.state.deepspeed_plugin = plugin
        accelerator.native_amp = False  # as on a GPU, where DeepSpeed casts the weights and there is no autocast


def enable_deepspeed_on_cpu(trainer: Any) -> None:
    start_deepspeed_on_cpu(trainer.accelerator, trainer.args.deepspeed_plugin)
    trainer.is_deepspeed_enabled = True
