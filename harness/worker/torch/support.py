"""What older releases cannot do on a CPU, found by trying it."""

from __future__ import annotations

from typing import Callable

import torch
import transformers

from harness.errors import Unsupported
from harness.worker.context import Job
from harness.worker.torch import adapter


def require_dtype(job: Job) -> None:
    if job.device == "cpu" and job.config.precision.dtype == "fp16":
        half = torch.ones(1, 1, dtype=torch.float16)
        try:
            torch.mm(half, half)
        except RuntimeError as error:
            raise Unsupported(f"torch {torch.__version__} needs a GPU for float16: {error}.") from None


def require_training(job: Job) -> None:
    if job.device != "cpu":
        return
    engine, precision = job.config.parallel.engine, job.config.precision
    if precision.autocast == "fp16" and not hasattr(torch.amp, "GradScaler"):
        raise Unsupported(
            f"torch {torch.__version__} needs a GPU to train in fp16: it has no gradient scaler for a CPU."
        )
    if engine == "fsdp" and not adapter.has_fsdp2():
        raise Unsupported(f"The Trainer of transformers {transformers.__version__} needs a GPU for FSDP.")
    if not torch.distributed.is_initialized():
        return
    gloo = f"The gloo of torch {torch.__version__}"
    alone = job.ranks == 1 and engine in ("zero1", "zero2")
    remedy = "On a CPU, zero1 and zero2 with ranks=1 do without."
    if "bf16" in precision.values() and _refuses(torch.distributed.broadcast, torch.ones(1).bfloat16(), 0):
        if not alone:
            raise Unsupported(f"{gloo} cannot send bfloat16. {remedy}")
        adapter.send_no_bfloat16(job.order.deepspeed)
    gathers = job.order.deepspeed is not None and not alone
    if gathers and _refuses(torch.distributed.all_gather_into_tensor, torch.ones(job.ranks), torch.ones(1)):
        raise Unsupported(f"{gloo} cannot gather into one tensor, as ZeRO does. {remedy}")


def _refuses(collective: Callable[..., object], *arguments: object) -> bool:
    try:
        collective(*arguments)
    except RuntimeError as error:
        if not any(words in str(error) for words in ("scalar type", "no support for")):
            raise
        return True
    return False
