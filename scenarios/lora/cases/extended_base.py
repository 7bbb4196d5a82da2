"""A base whose tokenizer got new words, and whose embeddings and head grew to fit them."""

from __future__ import annotations

from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

NEW_WORDS = ["模型", "训练", "数据"]


def apply(script: Any) -> None:
    tiny_causal_lm = script.tiny_causal_lm

    def tiny_extended_lm(job: Any) -> Any:
        original, extended = tiny_causal_lm(job), job.out / "extended"
        tokenizer, model = AutoTokenizer.from_pretrained(original), AutoModelForCausalLM.from_pretrained(original)
        tokenizer.add_tokens(NEW_WORDS)
        model.resize_token_embeddings(len(tokenizer))
        tokenizer.save_pretrained(extended)
        model.save_pretrained(extended)
        return extended

    script.tiny_causal_lm = tiny_extended_lm
