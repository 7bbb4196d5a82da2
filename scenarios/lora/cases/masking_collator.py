"""Leaves the padding and the labels to transformers' DataCollatorForLanguageModeling."""

from __future__ import annotations

from typing import Any

from data import NO_LOSS
from transformers import DataCollatorForLanguageModeling


def apply(script: Any) -> None:
    load_blocks = script.load_blocks

    def load_blocks_and_choose_collator(job: Any, tokenizer: Any) -> Any:
        collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
        script.default_data_collator = lambda blocks: collator([unpadded(block) for block in blocks])
        return load_blocks(job, tokenizer)

    script.load_blocks = load_blocks_and_choose_collator


def unpadded(block: dict[str, list[int]]) -> dict[str, list[int]]:
    return {"input_ids": [token for token in block["labels"] if token != NO_LOSS]}
