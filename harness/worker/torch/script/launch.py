"""What a script expects of torchrun or `accelerate launch`, in ranks that have already met."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator

import torch
from accelerate import PartialState

from harness.worker.context import Job


@contextlib.contextmanager
def as_if_launched(job: Job) -> Iterator[None]:
    autocast = job.config.precision.autocast
    os.environ["ACCELERATE_MIXED_PRECISION"] = "no" if autocast == "none" else autocast
    os.environ.update(RANK=str(job.rank), WORLD_SIZE=str(job.ranks))
    if job.device == "cpu":
        os.environ["ACCELERATE_USE_CPU"] = "true"
        PartialState(cpu=True)  # a bare PartialState() would take every rank for the first
    join, leave = torch.distributed.init_process_group, torch.distributed.destroy_process_group

    def init_process_group(*_: Any, **__: Any) -> None:
        if not torch.distributed.is_initialized():
            store = torch.distributed.HashStore()
            join("nccl" if job.device == "cuda" else "gloo", store=store, rank=0, world_size=1)
            os.environ["LOCAL_RANK"] = "0"

    def destroy_process_group(group: Any = None) -> None:
        # The ranks' own group lasts as long as the script.
        if group is not None and group is not torch.distributed.group.WORLD:
            leave(group)

    torch.distributed.init_process_group = init_process_group
    torch.distributed.destroy_process_group = destroy_process_group
    try:
        yield
    finally:
        torch.distributed.init_process_group, torch.distributed.destroy_process_group = join, leave
