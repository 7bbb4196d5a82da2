"""Batches are padded by the tokenizer, on the right, as most tokenizers do unless they are told otherwise."""

from __future__ import annotations

from typing import Any

import batching


def apply(script: Any) -> None:
    load_tokenizer = script.load_tokenizer

    def load_and_pad_with(*arguments: Any) -> Any:
        tokenizer = load_tokenizer(*arguments)
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "right"

        def pad(sources: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
            padded = tokenizer.pad({"input_ids": sources})
            return padded["input_ids"], padded["attention_mask"]

        batching.pad = pad
        return tokenizer

    script.load_tokenizer = load_and_pad_with
