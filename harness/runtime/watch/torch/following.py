"""Lets an observer follow a function that has no hook, and take small samples of tensors."""

from __future__ import annotations

import math
import sys
import traceback
from typing import TYPE_CHECKING, Any, Callable, Sequence, TypeVar

import torch

from harness.runtime.instrument.boundary import Follower
from harness.runtime.integrations.torch.tensors import local_values
from harness.runtime.watch.lines import is_library

if TYPE_CHECKING:
    from harness.runtime.watch.torch.observers.base import Observer

Item = TypeVar("Item")
_SAMPLED_VALUES = 4096
_OURS = __name__.partition(".")[0]  # in a watched job, it is not "harness"


def follow(
    observer: Observer,
    owner: Any,
    name: str,
    before: Callable[..., object] | None = None,
    after: Callable[..., object] | None = None,
) -> None:
    """Both are given the call's arguments, and `after` first what it returned."""

    def follower(*arguments: Any, **keywords: Any) -> Follower:
        if before:
            before(*arguments, **keywords)
        done = yield
        if after and not done.error:
            after(done.returned, *arguments, **keywords)

    observer.boundary.follow(owner, name, follower)


def is_called_by_user(*through: str) -> bool:
    """Whether only torch, and these packages, lie between the user's code and the caller."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if not is_library(frame.f_code.co_filename):
            return True
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (_OURS, "torch", *through):
            return False
    return False


def held_by(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def rate_of(optimizer: torch.optim.Optimizer) -> float | None:
    return max((float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None), default=None)


def has_moments(optimizer: torch.optim.Optimizer) -> bool:
    return any(torch.is_tensor(each) for state in optimizer.state.values() for each in dict(state).values())


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """About so many from all over, and the last."""
    return [*items[: -1 : len(items) // count + 1], *items[-1:]]


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of some values from all over this rank's part, on its device."""
    flat = local_values(tensor.coalesce().values() if tensor.is_sparse else tensor).detach().reshape(-1)
    some = flat[:: max(flat.numel() // _SAMPLED_VALUES, 1) | 1]
    return (some.abs() if some.is_complex() else some).to(torch.float32, copy=True)


def sizes(tensors: Sequence[torch.Tensor]) -> list[float]:
    """Each one's sum of magnitudes, over a sample. This waits for the device once."""
    sums = [sample(each).abs().sum() for each in tensors]
    values = torch.stack([each.to(sums[0].device) for each in sums]).tolist() if sums else []
    return [value if math.isfinite(value) else math.inf for value in values]
