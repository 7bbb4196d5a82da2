"""Makes the output of the frozen embeddings need a gradient, so that a reentrant checkpoint joins the graph."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    add_adapters = script.add_adapters

    def add_adapters_with_input_grads(*arguments: Any) -> Any:
        model = add_adapters(*arguments)
        model.enable_input_require_grads()
        return model

    script.add_adapters = add_adapters_with_input_grads
