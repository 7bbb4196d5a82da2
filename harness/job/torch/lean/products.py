"""float32 matrix products through oneDNN, on processors where torch's default library is the slower one."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch

from harness.runtime.integrations.torch import tensors as adapter

_FEWEST_MULTIPLICATIONS = 2**20  # below that, calling oneDNN costs more than it saves


def product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`rows @ weight.T`, outside autograd."""
    return adapter.onednn_linear(rows, weight) if _suits_onednn(rows, weight) else torch.mm(rows, weight.t())


def reroute_products(model: torch.nn.Module) -> None:
    """Only plain linear layers with no bias change."""
    for layer in model.modules() if _prefers_onednn() else ():
        if type(layer) is torch.nn.Linear and layer.bias is None:
            layer.__class__ = _Linear


@functools.lru_cache(maxsize=None)
def _prefers_onednn() -> bool:
    """MKL uses AVX-512 on Intel's processors only. Not decided by timing, or two runs could round differently."""
    has_both = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_both and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _suits_onednn(rows: torch.Tensor, weight: torch.Tensor) -> bool:
    is_plain = rows.is_cpu and rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and rows.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS and _prefers_onednn()


class _Linear(torch.nn.Linear):
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        is_large = rows.ndim == 2 and _suits_onednn(rows, self.weight)
        return _Product.apply(rows, self.weight) if is_large else super().forward(rows)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return product(rows, weight)

    @staticmethod
    def backward(context: Any, outer: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        rows, weight = context.saved_tensors
        for_rows, for_weight = context.needs_input_grad
        return product(outer, weight.t()) if for_rows else None, outer.t() @ rows if for_weight else None
