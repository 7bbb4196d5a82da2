"""What a torch rank does before and after its job."""

from __future__ import annotations

import datetime
import os
import warnings

import torch
import transformers

from harness.worker.context import Job
from harness.worker.torch import adapter, support
from harness.worker.torch.arguments import users_options


def begin(job: Job) -> None:
    # DeepSpeed's use of torch's collectives would fill the log with these, one for each layer and step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    transformers.set_seed(job.config.seed)
    transformers.utils.logging.disable_progress_bar()
    os.environ.setdefault("TENSORBOARD_LOGGING_DIR", str(job.out / "tensorboard"))
    users_options(job)  # a mistyped one is refused now, not once the data is ready
    support.require_dtype(job)
    if job.config.parallel.engine not in ("single", "dp"):
        _join_ranks(job)
    job.events.emit("observed", ranks=torch.distributed.get_world_size() if _joined() else 1)
    if job.device == "cuda" and job.config.precision.dtype == "bf16" and torch.cuda.get_device_capability()[0] < 8:
        job.note("This GPU only emulates bf16, which is slow. precision=fp16 is native to it.")


def end(job: Job) -> None:
    if _joined():
        torch.distributed.destroy_process_group()


def wait_for_ranks() -> None:
    """Go on once every rank has come here."""
    if _joined():
        torch.distributed.barrier()


def _joined() -> bool:
    return bool(torch.distributed.is_initialized())


def _join_ranks(job: Job) -> None:
    launched = "RANK" in os.environ
    if not launched:
        os.environ.update(RANK=str(job.rank), LOCAL_RANK=str(job.rank), MASTER_ADDR="127.0.0.1")
        os.environ.update(WORLD_SIZE=str(job.ranks), LOCAL_WORLD_SIZE=str(job.ranks))
    if job.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if job.device == "cuda" else "gloo"
    torch.distributed.init_process_group(
        backend,
        # A file has no port, for cells to collide on or for others to reach.
        store=None if job.order.nodes > 1 else torch.distributed.FileStore(str(job.scratch / "rendezvous"), job.ranks),
        rank=job.rank,
        world_size=job.ranks,
        # Hangs are the watchdog's to call. A rank may rightly wait for hours while the main one prepares the data.
        timeout=datetime.timedelta(days=7),
    )
    if job.order.deepspeed is not None:
        import deepspeed

        if job.device == "cpu":
            adapter.allow_deepspeed_on_cpu()
        deepspeed.init_distributed(backend, auto_mpi_discovery=False)
