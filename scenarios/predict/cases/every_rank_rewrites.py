"""The report's code: the main rank goes first, but with `overwrite_cache` all the others then write the cache again."""

from __future__ import annotations

from typing import Any

import data

from harness.job import Job
from harness.job.torch import wait_for_ranks


def apply(script: Any) -> None:
    def tokenize_main_first(job: Job, conversations: Any, encoder: Any) -> Any:
        if not job.is_main:
            wait_for_ranks()
        prompts = data.tokenize(job, conversations, encoder, load_from_cache_file=False)
        if job.is_main:
            wait_for_ranks()
        return prompts

    script.tokenize_once = tokenize_main_first
