"""A base whose head is its embeddings, as in the small Qwen, Gemma and Llama models."""

from __future__ import annotations

from typing import Any

from transformers import AutoModelForCausalLM


def apply(script: Any) -> None:
    tiny_causal_lm = script.tiny_causal_lm

    def tiny_tied_lm(job: Any) -> Any:
        folder = tiny_causal_lm(job)
        model = AutoModelForCausalLM.from_pretrained(folder)
        model.config.tie_word_embeddings = True
        model.tie_weights()
        model.save_pretrained(folder)
        return folder

    script.tiny_causal_lm = tiny_tied_lm
