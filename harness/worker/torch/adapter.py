"""Every reach into the private parts of torch, transformers, accelerate and DeepSpeed.

Most are here because, on a CPU, these libraries accept a setting and silently run something else. With `device=cuda`
none of those is used. tests/worker shows for each that the library still needs it, and that it works.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch
from accelerate import DistributedType, PartialState
from transformers import TrainingArguments
from transformers.integrations import deepspeed as zero

# What torch.compile, activation checkpointing and FSDP put into the names of parameters.
WRAPPER_NAMES = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def allow_deepspeed_on_cpu() -> None:
    import deepspeed.ops
    from deepspeed.accelerator import get_accelerator

    # Its shared-memory all-reduce compiles for minutes on first use. gloo does the same work.
    # Only that op's entry is ever read. Asking for the table would probe every op, which takes over a second.
    vars(deepspeed.ops).setdefault("__compatible_ops__", {})["deepspeed_shm_comm"] = False
    # It refuses fp16 on a processor without fp16 instructions, although torch emulates them.
    get_accelerator().is_fp16_supported = lambda: True


def pretend_devices(arguments: Any, count: int) -> None:
    """Trainer chooses DataParallel by its count of GPUs, and has no setting for it."""
    arguments._n_gpu = count


def enable_fp16_on_cpu(accelerator: Any) -> None:
    """accelerate installs neither autocast nor a gradient scaler for fp16 on a CPU, so the job runs in float32."""
    accelerator.native_amp = True
    accelerator.scaler = torch.amp.GradScaler("cpu")


def enable_fsdp_on_cpu(trainer: Any) -> None:
    """accelerate drops the FSDP plugin on a CPU, so the job runs under DDP."""
    from accelerate.utils import FullyShardedDataParallelPlugin

    plugin = FullyShardedDataParallelPlugin(**trainer.args.fsdp_plugin_args)
    state = trainer.accelerator.state
    if state.mixed_precision != "no":
        plugin.set_mixed_precision(state.mixed_precision)
    state.fsdp_plugin = plugin
    state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
    trainer.is_fsdp_enabled = True


def local_values(parameter: Any) -> Any:
    """The part of a parameter that this rank holds. ZeRO-3 empties the parameter itself between uses."""
    if hasattr(parameter, "ds_tensor"):
        part = parameter.ds_tensor  # the last parts are padded, with whatever was in memory
        return part[: max(parameter.ds_numel - torch.distributed.get_rank() * part.numel(), 0)]
    return parameter.to_local() if hasattr(parameter, "to_local") else parameter


def whole_values(parameter: Any) -> Any:
    """Every rank must call this for a parameter that is sharded."""
    if hasattr(parameter, "ds_tensor"):
        import deepspeed

        with deepspeed.zero.GatheredParameters(parameter):
            return parameter.detach().clone()
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter


def is_sharded(model: Any) -> bool:
    return not can_gather(model) or any(local_values(each) is not each for each in model.parameters())


def can_gather(model: Any) -> bool:
    """FSDP's first version flattens the parameters, and marks them so."""
    return not any(hasattr(each, "_fsdp_flattened") for each in model.parameters())


@contextlib.contextmanager
def without_sharding() -> Iterator[None]:
    """`from_pretrained` shards under ZeRO-3 while a global says so, which has a setter and no getter."""
    reference = zero._hf_deepspeed_config_weak_ref
    zero.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        zero._hf_deepspeed_config_weak_ref = reference


def deepspeed_loss_scale(engine: Any) -> float | None:
    """The engine's own `loss_scale()` is the setting, not the scale of the moment."""
    return float(engine.optimizer.cur_scale) if engine.fp16_enabled() else None


def save_checkpoint(trainer: Any) -> None:
    """Trainer has no public way to save one now. Asking through `control` would take another step first."""
    trainer._save_checkpoint(trainer.model_wrapped, None)


def compile_weight_renamings() -> None:
    """The first save or load compiles a thousand regular expressions, for every model that transformers knows."""
    with contextlib.suppress(ImportError):  # before version 5 there are none
        from transformers.conversion_mapping import get_checkpoint_conversion_mapping

        get_checkpoint_conversion_mapping("llama")


def onednn_linear(rows: Any, weight: Any) -> Any:
    """The operator that torch.compile uses. The public ones copy each operand into oneDNN's own layout."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")


def has_fsdp2() -> bool:
    """Whether TrainingArguments builds the arguments of an FSDP2 plugin, which `enable_fsdp_on_cpu` needs."""
    return hasattr(TrainingArguments, "_process_fsdp_args")


def enable_deepspeed_on_cpu(trainer: Any) -> None:
    """Before 1.0, accelerate keeps DeepSpeed's plugin on a CPU but never starts its engine."""
    accelerator = trainer.accelerator
    accelerator.state.distributed_type = PartialState().distributed_type = DistributedType.DEEPSPEED
    accelerator.state.deepspeed_plugin = trainer.args.deepspeed_plugin
    accelerator.native_amp = False  # as on a GPU, where DeepSpeed casts the weights and there is no autocast
    trainer.is_deepspeed_enabled = True


def send_no_bfloat16(deepspeed_config: Any) -> None:
    """For one rank, which has nobody to send its weights to, and a gloo that would refuse to."""
    from deepspeed import DeepSpeedEngine

    DeepSpeedEngine._broadcast_model = lambda engine: None
    deepspeed_config.setdefault("communication_data_type", "fp32")


def takes_fractional_loss_scale() -> bool:
    """Newer releases of DeepSpeed declare `fp16.min_loss_scale` a whole number, even where fp16 is off."""
    try:
        from deepspeed.runtime.precision_config import DeepSpeedFP16Config
    except ImportError:
        return True
    return DeepSpeedFP16Config.model_fields["min_loss_scale"].annotation is not int
