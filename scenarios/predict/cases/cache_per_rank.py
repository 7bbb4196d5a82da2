"""A fix: each rank has a cache folder of its own, as with a different HF_DATASETS_CACHE for each."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import datasets

from harness.job import Job


def apply(script: Any) -> None:
    store_conversations = script.store_conversations

    def store_apart(job: Job, folder: Path) -> Any:
        own = str(folder.with_name(f"{folder.name}-rank{job.rank}"))
        store_conversations(job, folder).save_to_disk(own)
        return datasets.load_from_disk(own)

    script.store_conversations = store_apart
