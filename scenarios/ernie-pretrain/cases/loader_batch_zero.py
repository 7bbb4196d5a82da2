"""After `endless_reader`, which makes its own batches: says so with batch_size=0, as the report's script does."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    script.PretrainingTrainer.loader_batch_size = 0
