"""A base whose last MLP has activations that bfloat16 and float32 can hold, and float16 cannot."""

from __future__ import annotations

from typing import Any

GROWTH = 4096  # the weights still fit float16; the product of the two projections does not


def apply(script: Any) -> None:
    load_base = script.load_base

    def load_base_with_large_activations(*arguments: Any) -> Any:
        model, grown = load_base(*arguments)
        mlp = model.model.layers[-1].mlp
        for projection in (mlp.gate_proj, mlp.up_proj):
            projection.weight.data *= GROWTH
        return model, grown

    script.load_base = load_base_with_large_activations
