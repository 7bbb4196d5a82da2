"""Merges and saves, with no thought for tied embeddings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from peft import PeftModel


def apply(script: Any) -> None:
    def save_merged(job: Any, base_path: str, tokenizer: Any, adapter: Path) -> None:
        base, _ = script.load_base(job, base_path, tokenizer)
        PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(job.out / "merged")

    script.save_merged = save_merged
