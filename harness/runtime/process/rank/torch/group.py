"""The process group that a scenario's job finds ready."""

from __future__ import annotations

import datetime
import functools
import os

import torch

from harness.runtime.process.rank import variables
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.torch import sharing

# Hangs are the watchdog's to call. A rank may rightly wait for hours while the main one prepares the data.
_PATIENCE = datetime.timedelta(days=7)


@functools.lru_cache(maxsize=None)
def launchers_store() -> torch.distributed.Store:
    """Kept, since the main rank may be the one that serves it."""
    return next(torch.distributed.rendezvous("env://", timeout=_PATIENCE))[0]


def join(job: Job) -> None:
    if "RANK" not in os.environ:  # under torchrun itself they are there already
        os.environ.update(variables.of_torchrun(job.rank, job.ranks))
    if job.device == "cuda":
        sharing.install(job)
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    store: torch.distributed.Store
    if job.spec.nodes > 1:  # apart from the keys of a group that a script may make later
        store = torch.distributed.PrefixStore("harness", launchers_store())
    else:  # a file has no port, for cells to collide on or for others to reach
        store = torch.distributed.FileStore(str(job.scratch / "rendezvous"), job.ranks)
        store.set_timeout(_PATIENCE)  # its own is five minutes, and NCCL waits on it in the first collective
    torch.distributed.init_process_group(
        job.spec.backend, store=store, rank=job.rank, world_size=job.ranks, timeout=_PATIENCE
    )


def start(job: Job) -> None:
    """As TrainingArguments does for a script that has not."""
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(job.spec.backend, timeout=_PATIENCE)


def leave() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def wait_for_ranks() -> None:
    """Go on once every rank has come here."""
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
