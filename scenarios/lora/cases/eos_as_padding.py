"""The usual line for a tokenizer that has no padding token."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    load_tokenizer = script.load_tokenizer

    def load_tokenizer_that_pads_with_eos(*arguments: Any) -> Any:
        tokenizer = load_tokenizer(*arguments)
        tokenizer.pad_token = tokenizer.eos_token
        return tokenizer

    script.load_tokenizer = load_tokenizer_that_pads_with_eos
