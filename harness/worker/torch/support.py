"""What older releases cannot do on a CPU, found by trying it."""

from __future__ import annotations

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
    if torch.distributed.is_initialized() and "bf16" in precision.values() and not _gloo_sends_bfloat16():
        if job.ranks > 1 or engine not in ("zero1", "zero2"):
            raise Unsupported(
                f"The gloo of torch {torch.__version__} cannot send bfloat16. "
                "On a CPU, only zero1 and zero2 with ranks=1 do without."
            )
        adapter.send_no_bfloat16(job.order.deepspeed)


def _gloo_sends_bfloat16() -> bool:
    try:
        torch.distributed.broadcast(torch.ones(1, dtype=torch.bfloat16), 0)
    except RuntimeError as error:
        if "scalar type" not in str(error):
            raise
        return False
    return True
