"""A fix, after `pad_right`: the same tokenizer pads on the left."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    load_tokenizer = script.load_tokenizer

    def load_for_generation(*arguments: Any) -> Any:
        tokenizer = load_tokenizer(*arguments)
        tokenizer.padding_side = "left"
        return tokenizer

    script.load_tokenizer = load_for_generation
