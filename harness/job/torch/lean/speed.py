"""Chooses which of the faster implementations of a LoRA step a cell can use."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

import torch

from harness.errors import Unsupported
from harness.job.torch.lean.adapters import fuse_adapters
from harness.job.torch.lean.loss import fuse_loss
from harness.job.torch.lean.memory import activations_fit, keep_freed_memory
from harness.job.torch.lean.norms import fuse_norms
from harness.job.torch.lean.products import reroute_products
from harness.runtime import engines
from harness.runtime.process.rank.context import Job

if TYPE_CHECKING:
    from transformers import PreTrainedModel, TrainingArguments


def speed_up(job: Job, model: PreTrainedModel, arguments: TrainingArguments) -> None:
    """For a causal language model with LoRA, once it is known what trains. A training step then returns no logits."""
    is_users_choice = any(key.endswith("_checkpointing") for key in job.config.trainer)
    length = job.config.data.max_length
    if not is_users_choice and not activations_fit(job, model, arguments.per_device_train_batch_size, length):
        job.note("A step's activations would not fit in memory, so they are recomputed. That costs some speed.")
        job.change("gradient_checkpointing", False, True)
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable({"use_reentrant": False})
    if job.device == "cpu":
        keep_freed_memory()
    # Sharded weights are there only while their own module runs, replicas share no state, and a compiler fuses itself.
    engine = engines.named(job.config.parallel.engine)
    can_fuse = not (engine.shards_weights or engine.copies_model or arguments.torch_compile) and hasattr(
        torch, "get_autocast_dtype"
    )
    asked = job.config.train.fused
    if asked and not can_fuse:
        raise Unsupported(
            "train.fused=true needs whole weights on one device, no torch.compile, and torch 2.4 or later."
        )
    # Whatever the model's size: a tiny one gains nothing, but it must test the code that the real one runs.
    if job.device == "cuda" and can_fuse and asked is None:
        _use_liger(job, arguments)
        # Liger leaves a model that it does not know as it is, and the logits would then take the activations' room.
        # Where it does take the loss, its forward pass never comes to ours.
        job.change("loss", "the library's own", "fused")
        fuse_loss(model)
    elif asked or (can_fuse and asked is None):
        job.change("adapters, norms and loss", "the libraries' own", "fused")
        fuse_adapters(model)
        fuse_norms(model)
        fuse_loss(model)
        reroute_products(model)


def _use_liger(job: Job, arguments: TrainingArguments) -> None:
    if "use_liger_kernel" in job.config.trainer:
        return
    if hasattr(arguments, "use_liger_kernel") and importlib.util.find_spec("liger_kernel"):
        job.change("use_liger_kernel", False, True)
        arguments.use_liger_kernel = True
    else:
        job.note("Liger's kernels would make a step faster on this GPU. Add pins=[liger-kernel], or install that.")
