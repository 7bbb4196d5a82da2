"""What an optimizer tells of itself."""

from __future__ import annotations

import torch


def held_by(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def rate_of(optimizer: torch.optim.Optimizer) -> float | None:
    return max((float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None), default=None)


def has_moments(optimizer: torch.optim.Optimizer) -> bool:
    return any(torch.is_tensor(each) for state in optimizer.state.values() for each in dict(state).values())
