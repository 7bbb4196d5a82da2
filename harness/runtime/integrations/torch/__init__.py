"""All that we know of torch, private parts too. Its size makes it a folder, with a file for each area."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from harness.runtime.integrations import Integration

if TYPE_CHECKING:
    from harness.runtime.process.rank.context import Job


def _follow(job: Job, _torch: ModuleType) -> None:
    from harness.runtime.integrations.torch import script

    script.follow(job)


def _configure(job: Job, _torch: ModuleType) -> None:
    from harness.runtime.integrations.torch import script

    script.configure(job)


INTEGRATIONS = [
    Integration(
        "torch",
        under_watch=_follow,
        in_cell=_configure,
        starts=("optim.Optimizer.__init__", "distributed.init_process_group"),
    ),
    Integration("torch.distributed.run", launcher=("torchrun", "run")),
]
