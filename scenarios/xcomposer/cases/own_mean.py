"""A model that takes no `num_items_in_batch`, so its loss is the mean over the micro-batch that it is given."""

from __future__ import annotations

from typing import Any

from model import XComposer


def apply(script: Any) -> None:
    XComposer.accepts_loss_kwargs = False
