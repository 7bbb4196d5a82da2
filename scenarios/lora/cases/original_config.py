"""Follows `extended_base`, and puts the original model's config.json beside the grown weights."""

from __future__ import annotations

import shutil
from typing import Any


def apply(script: Any) -> None:
    tiny_extended_lm = script.tiny_causal_lm

    def with_original_config(job: Any) -> Any:
        extended = tiny_extended_lm(job)
        shutil.copy(job.out / "base/config.json", extended)
        return extended

    script.tiny_causal_lm = with_original_config
