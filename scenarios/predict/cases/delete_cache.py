"""The advice that the report got: an earlier run has left its cache, and the folder is deleted before this one."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import data

from harness.job import Job
from harness.job.torch import wait_for_ranks


def apply(script: Any) -> None:
    store_conversations = script.store_conversations

    def store_afresh(job: Job, folder: Path) -> Any:
        encoder = script.Encoder(job, script.load_tokenizer(job, script.find_base(job)), None)
        data.tokenize_once(job, store_conversations(job, folder), encoder)
        wait_for_ranks()
        if job.is_main:
            files = len(list(folder.glob("cache-*.arrow")))
            shutil.rmtree(folder)
            job.record(cache_files_deleted=files)
        return store_conversations(job, folder)

    script.store_conversations = store_afresh
