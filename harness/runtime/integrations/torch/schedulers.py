"""The reaches into torch's schedulers."""

from __future__ import annotations

from typing import Any

from torch.optim import lr_scheduler


def scheduler_base() -> type:
    """It had no public name before torch 2.0."""
    return getattr(lr_scheduler, "LRScheduler", None) or lr_scheduler._LRScheduler


def parts_of(scheduler: Any) -> tuple[list[Any], list[int]]:
    """Of a SequentialLR or a ChainedScheduler: its schedulers, and the positions at which the later ones take over."""
    return list(getattr(scheduler, "_schedulers", ())), list(getattr(scheduler, "_milestones", ()))
