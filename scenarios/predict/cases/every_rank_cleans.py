"""Overwrites the cache by hand: the main rank goes first, and each rank clears the cache before it tokenizes."""

from __future__ import annotations

from typing import Any

import data

from harness.job import Job
from harness.job.torch import wait_for_ranks


def apply(script: Any) -> None:
    def clean_and_tokenize(job: Job, conversations: Any, encoder: Any) -> Any:
        if not job.is_main:
            wait_for_ranks()
        conversations.cleanup_cache_files()
        prompts = data.tokenize(job, conversations, encoder)
        if job.is_main:
            wait_for_ranks()
        return prompts

    script.tokenize_once = clean_and_tokenize
