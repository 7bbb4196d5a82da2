"""A ZeRO-2 config in which one "auto" was replaced by a number, and its quotes were kept."""

from __future__ import annotations

import functools
from typing import Any

CONFIG = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "1.0",
    "zero_optimization": {"stage": 2, "reduce_bucket_size": "auto"},
}


def apply(script: Any) -> None:
    script.training_arguments = functools.partial(script.training_arguments, deepspeed=CONFIG)
