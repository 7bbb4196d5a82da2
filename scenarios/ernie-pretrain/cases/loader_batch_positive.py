"""After `endless_reader`, which makes its own batches: the loader is given a batch size too."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    script.PretrainingTrainer.loader_batch_size = 8
