"""The three settings of a precision, as torch wants them."""

from __future__ import annotations

import threading

import torch

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def dtype(name: str) -> torch.dtype:
    """The torch dtype for a value of `precision.weights`, `precision.adapters` or `precision.autocast`."""
    return _DTYPES[name]


def cast_trainable(model: torch.nn.Module, name: str) -> None:
    """Keep whatever trains in the dtype `name`, and leave the frozen weights as they were loaded."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.to(dtype(name))


def install_autocast(model: torch.nn.Module, device: str, name: str) -> None:
    """Hooks, because DataParallel's replicas run in threads of their own, and a wrapped `forward` would not follow."""
    thread = threading.local()

    def enter(*_: object) -> None:
        thread.autocast = torch.autocast(device, dtype=dtype(name))
        thread.autocast.__enter__()

    def leave(*_: object) -> None:
        thread.autocast.__exit__(None, None, None)

    model.register_forward_pre_hook(enter)
    model.register_forward_hook(leave)
