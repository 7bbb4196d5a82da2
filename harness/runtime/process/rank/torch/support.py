"""What older releases cannot do on a CPU, found by trying it."""

from __future__ import annotations

from typing import Callable

import torch

from harness.errors import Unsupported
from harness.runtime import engines
from harness.runtime.engines.base import Engine
from harness.runtime.integrations.deepspeed import private as deepspeed
from harness.runtime.process.rank.context import Job

_WHOLE_GLOO = "2.6"  # from here on nothing is tried, since a script's ranks need not all come here


def require_dtype(job: Job) -> None:
    if job.device == "cpu" and job.config.precision.dtype == "fp16":
        half = torch.ones(1, 1, dtype=torch.float16)
        try:
            torch.mm(half, half)
        except RuntimeError as error:
            raise Unsupported(f"torch {torch.__version__} needs a GPU for float16: {error}.") from None


def prepare_training(job: Job, deepspeed_config: object) -> None:
    """Once the process group is there, if the engine has one."""
    engine = engines.named(job.spec.parallel.engine)
    if obstacle := engine.obstacle(job.spec):
        raise Unsupported(obstacle)
    if job.device == "cpu":
        _require_on_cpu(job, engine, deepspeed_config)
    engine.prepare(job.spec)


def _require_on_cpu(job: Job, engine: Engine, deepspeed_config: object) -> None:
    precision = job.config.precision
    if precision.autocast == "fp16" and not hasattr(torch.amp, "GradScaler"):
        raise Unsupported(
            f"torch {torch.__version__} needs a GPU to train in fp16: it has no gradient scaler for a CPU."
        )
    if not engine.has_process_group or torch.__version__ >= _WHOLE_GLOO:
        return
    gloo = f"The gloo of torch {torch.__version__}"
    alone = job.ranks == 1 and engine.zero_stage and not engine.shards_weights
    remedy = "On a CPU, zero1 and zero2 with ranks=1 do without."
    if "bf16" in precision.values() and _refuses(torch.distributed.broadcast, torch.ones(1).bfloat16(), 0):
        if not alone:
            raise Unsupported(f"{gloo} cannot send bfloat16. {remedy}")
        deepspeed.send_no_bfloat16()
        if isinstance(deepspeed_config, dict) and "communication_data_type" not in deepspeed_config:
            deepspeed_config["communication_data_type"] = "fp32"
            job.change("deepspeed.communication_data_type", None, "fp32")
    gathers = engine.zero_stage and not alone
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
