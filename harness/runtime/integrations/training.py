"""The reaches into torch's tensors and schedulers with which the update and the schedule are followed."""

from __future__ import annotations

from typing import Any

from torch.optim import lr_scheduler


def writes(tensor: Any) -> int:
    """A count of the changes in place, which needs no wait for the device. It misses those made through `.data`."""
    return 0 if tensor.is_inference() else tensor._version


def scheduler_base() -> type:
    """It had no public name before torch 2.0."""
    return getattr(lr_scheduler, "LRScheduler", None) or lr_scheduler._LRScheduler


def parts_of(scheduler: Any) -> tuple[list[Any], list[int]]:
    """Of a SequentialLR or a ChainedScheduler: its schedulers, and the positions at which the later ones take over."""
    return list(getattr(scheduler, "_schedulers", ())), list(getattr(scheduler, "_milestones", ()))
