"""Runs the model's forward pass under autocast, which DeepSpeed does not install."""

from __future__ import annotations

import functools
from typing import Any

import torch
from model import XComposer


def apply(script: Any) -> None:
    forward = XComposer.forward

    @functools.wraps(forward)
    def forward_in_bf16(model: Any, *arguments: Any, **keywords: Any) -> Any:
        with torch.autocast(model.device.type, dtype=torch.bfloat16):
            return forward(model, *arguments, **keywords)

    XComposer.forward = forward_in_bf16  # type: ignore[method-assign, assignment]
