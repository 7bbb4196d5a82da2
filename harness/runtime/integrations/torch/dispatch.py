"""The reaches into torch's dispatcher and autograd engine."""

from __future__ import annotations

from typing import Any

import torch

# The documented way to see every operator, backward ones included. It has no public module.
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode", "is_in_engine", "latest_node", "running_node"]


def latest_node() -> int | None:
    """The number of the node that autograd has made for the operator which is being dispatched."""
    following = getattr(torch.autograd, "_get_sequence_nr", None)  # from torch 2.1
    return following() - 1 if following else None


def running_node() -> int | None:
    """In a backward pass, the number of the node that runs."""
    node: Any = getattr(torch._C, "_current_autograd_node", lambda: None)()
    return None if node is None else getattr(node, "_sequence_nr", lambda: -1)()


def is_in_engine() -> bool:
    """Whether this thread is running a backward pass. On a GPU, torch does that in threads of its own."""
    return torch._C._current_graph_task_id() != -1
