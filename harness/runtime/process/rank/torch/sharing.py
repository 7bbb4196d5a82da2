"""`gpu.share=true`: every rank, and each of DataParallel's replicas, is on the one card that the cell sees."""

from __future__ import annotations

import os
import sys
from typing import Callable

from harness.errors import Unsupported
from harness.runtime import engines
from harness.runtime.instrument.imports import when_imported
from harness.runtime.instrument.registry import around, bound
from harness.runtime.process.rank.context import Job

_LOCAL_RANK = "The ranks share a GPU, so each has LOCAL_RANK 0, as on nodes that have one card each."


def install(job: Job) -> None:
    if not job.spec.shares_gpu:
        return
    if "LOCAL_RANK" in os.environ:  # by which every library chooses its card
        os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
        job.change("LOCAL_RANK", "the rank", 0, _LOCAL_RANK if job.spec.starts_plainly else None)
        job.change("backend", "nccl", "gloo")
    when_imported("torch", lambda: _redirect(job.spec.ranks))


def require_collectives(job: Job, device: str = "cuda") -> None:
    """Tries what the engine will need of gloo. Every rank comes here, with its group ready."""
    torch, engine = sys.modules["torch"], engines.named(job.spec.parallel.engine)
    if not (job.spec.shares_gpu and (engine.shards_weights or engine.zero_stage)):
        return
    part, whole = torch.ones(1, device=device), torch.ones(job.ranks, device=device)
    try:
        torch.distributed.all_gather_into_tensor(whole, part)
        if engine.shards_weights:
            torch.distributed.reduce_scatter_tensor(part, whole)
    except (RuntimeError, NotImplementedError) as error:
        words = str(error).partition("\n")[0]
        raise Unsupported(f"On a shared GPU, gloo cannot carry {engine.name}: {words}") from None


def _redirect(replicas: int) -> None:
    torch = sys.modules["torch"]

    def over_gloo(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        call = bound(usual, *arguments, **keywords)
        call.arguments["backend"] = "gloo"
        for of_nccl in ("pg_options", "device_id"):
            call.arguments.pop(of_nccl, None)
        return usual(*call.args, **call.kwargs)

    def on_one_card(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        call = bound(usual, *arguments, **keywords)
        call.arguments["device_ids"] = [0] * replicas
        return usual(*call.args, **call.kwargs)

    around(torch.distributed, "init_process_group", over_gloo)
    around(torch.distributed, "new_group", over_gloo)
    around(torch.nn.DataParallel, "__init__", on_one_card)
