"""DeepSpeed: `script` gives `initialize` a cell's settings, and `zero` chooses and fits the config."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from harness.runtime.integrations import Integration

if TYPE_CHECKING:
    from harness.runtime.process.rank.context import Job


def _configure(job: Job, deepspeed: ModuleType) -> None:
    from harness.runtime.integrations.deepspeed import script

    script.configure(job, deepspeed)


INTEGRATIONS = [
    Integration(
        "deepspeed",
        needs=("initialize", "init_distributed", "ops", "accelerator.get_accelerator"),
        in_cell=_configure,
        starts=("initialize", "init_distributed"),
    ),
]
