"""peft's LoRA layer with two passes over its output fewer, forward and backward."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def fuse_adapters(model: PreTrainedModel) -> None:
    """Only plain LoRA on plain linear layers changes. Not for sharded weights, which arrive when a module is called."""
    from peft.tuners import lora

    for layer in model.modules():
        is_plain = type(layer) is lora.Linear and getattr(layer, "lora_variant", None) == {}
        if is_plain and type(layer.base_layer) is torch.nn.Linear and not any(layer.lora_bias.values()):
            layer.__class__ = _fused(lora.Linear)  # a method of the instance would not follow DataParallel's replicas


@functools.lru_cache(maxsize=None)
def _fused(usual: Any) -> type:
    class Linear(usual):
        def forward(self, x: torch.Tensor, *arguments: object, **keywords: object) -> torch.Tensor:
            names = self.active_adapters
            is_usual = len(names) == 1 and names[0] in self.lora_A and not (self.disable_adapters or self.merged)
            if arguments or keywords or not is_usual:
                return super().forward(x, *arguments, **keywords)
            down, up = self.lora_A[names[0]], self.lora_B[names[0]].weight
            if x.dtype != down.weight.dtype and not torch.is_autocast_enabled(x.device.type):
                return super().forward(x)
            rows = x.reshape(-1, x.shape[-1])
            result = self.base_layer(rows)
            narrow = down(self.lora_dropout[names[0]](rows)) * self.scaling[names[0]]
            # The copy makes autograd take that weight's gradient in the layout that is several times as fast.
            return result.addmm_(narrow, up.t().contiguous().to(result.dtype)).view(*x.shape[:-1], -1)

    return Linear
