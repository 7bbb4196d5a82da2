"""Chooses which of the faster forms a cell can use."""

from __future__ import annotations

from typing import Any

import torch

from harness.worker.context import Job
from harness.worker.torch.lean.adapters import fuse_adapters
from harness.worker.torch.lean.loss import fuse_loss
from harness.worker.torch.lean.memory import activations_fit, keep_freed_memory
from harness.worker.torch.lean.norms import fuse_norms
from harness.worker.torch.lean.products import reroute_products


def speed_up(job: Job, model: Any, arguments: Any) -> None:
    """For a causal language model with LoRA, once it is known what trains. A training step then returns no logits."""
    is_users_choice = any(key.endswith("_checkpointing") for key in job.config.trainer)
    length = job.config.data.max_length
    if not is_users_choice and not activations_fit(job, model, arguments.per_device_train_batch_size, length):
        job.note("A step's activations would not fit in memory, so they are recomputed. That costs some speed.")
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable({"use_reentrant": False})
    if job.device == "cpu":
        keep_freed_memory()
    # Sharded weights are there only while their own module runs, replicas share no state, and a compiler fuses itself.
    is_whole = job.config.parallel.engine in ("single", "ddp", "zero1", "zero2")
    if is_whole and not arguments.torch_compile and hasattr(torch, "get_autocast_dtype"):
        fuse_adapters(model)
        fuse_norms(model)
        fuse_loss(model)
        reroute_products(model)
