"""The memory of a step's activations."""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING

import torch

from harness.runtime.process.rank.context import Job
from harness.runtime.process.supervise import cgroups

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_SHARE_FOR_ACTIVATIONS = 0.6
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def activations_fit(job: Job, model: PreTrainedModel, rows: int, length: int) -> bool:
    """Recomputing them costs a quarter of the speed, so it is for when they do not."""
    config = getattr(model.config, "text_config", None) or model.config
    hidden = config.hidden_size
    wide = getattr(config, "intermediate_size", None) or 4 * hidden
    size = 4 if job.config.precision.dtype == "fp32" else 2
    needed = rows * length * config.num_hidden_layers * (10 * hidden + 4 * wide) * size
    return needed < _SHARE_FOR_ACTIVATIONS * _room(job, model)


def keep_freed_memory() -> None:
    """glibc gives a step's activations back to the system, and the next step faults each of their pages in again."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_MMAP_MAX, 0)


def _room(job: Job, model: PreTrainedModel) -> float:
    """From the total, not from what is free, so that every rank decides alike."""
    weights = sum(each.numel() * (16 if each.requires_grad else each.element_size()) for each in model.parameters())
    if job.device == "cuda":
        return torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory - weights
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    total = min([total, *(most for most, _ in cgroups.memory_limits())])
    return total / len(job.spec.own_ranks) - weights
