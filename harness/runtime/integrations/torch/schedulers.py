"""Follows torch's schedulers, and holds the reaches into them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch.optim import lr_scheduler

from harness.runtime.events.schedulers import SchedulerMade, SchedulerStepped
from harness.runtime.instrument.boundary import close_watch
from harness.runtime.instrument.events import publishing
from harness.runtime.watch.lines import own_calls
from harness.runtime.watch.subscriber import Subscriber

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler


class Schedulers(Subscriber):
    def begin(self) -> None:
        made = publishing(after=lambda _, scheduler, /, *__, **___: SchedulerMade(scheduler, own_calls()))
        stepped = publishing(after=lambda _, scheduler, /, *__, **___: SchedulerStepped(scheduler))
        others = lr_scheduler.SequentialLR, lr_scheduler.ChainedScheduler, lr_scheduler.ReduceLROnPlateau
        for kind in (scheduler_base(), *others):  # those do not call their base's methods
            self.boundary.follow(kind, "__init__", made)
            self.boundary.follow(kind, "step", stepped, gate=close_watch)


def scheduler_base() -> type:
    """It had no public name before torch 2.0."""
    return getattr(lr_scheduler, "LRScheduler", None) or lr_scheduler._LRScheduler


def parts_of(scheduler: LRScheduler) -> tuple[list[LRScheduler], list[int]]:
    """Of a SequentialLR or a ChainedScheduler: its schedulers, and the positions at which the later ones take over."""
    return list(getattr(scheduler, "_schedulers", ())), list(getattr(scheduler, "_milestones", ()))
