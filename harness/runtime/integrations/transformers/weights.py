"""The dtype in which a script loads its weights counts wherever it fits the cell."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import torch

from harness.protocol.settings import DTYPES
from harness.runtime.process.rank.context import Job

if TYPE_CHECKING:
    from transformers import TrainingArguments


def widen(job: Job, model: torch.nn.Module) -> None:
    """Weights in a half precision that is not the cell's would defeat it. float32 holds them exactly."""
    foreign = {torch.float16, torch.bfloat16} - {getattr(torch, DTYPES[job.config.precision.dtype])}
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.dtype in foreign:
            loaded = str(tensor.dtype).replace("torch.", "")
            remedy = f"precision={next(name for name, dtype in DTYPES.items() if dtype == loaded)} keeps them."
            warning = f"The script's {loaded} weights are cast to float32, so a fault of {loaded} cannot show. {remedy}"
            job.change("weights", loaded, "float32", warning)
            tensor.data = tensor.data.float()


def fit(job: Job, arguments: TrainingArguments, model: torch.nn.Module) -> None:
    widen(job, model)
    precision = job.config.precision.dtype
    own = getattr(torch, DTYPES[precision])
    trained = {each.dtype for each in model.parameters() if each.requires_grad}
    if own != torch.float32 and trained == {own} and not (arguments.deepspeed or vars(arguments).get("asked_for_half")):
        # The script computes in the cell's dtype as it stands, with neither autocast nor a gradient scaler.
        job.change(precision, True, False)
        arguments.fp16 = arguments.bf16 = False
        arguments.cell_settings.update(fp16=False, bf16=False)
        arguments.mixed_precision = os.environ["ACCELERATE_MIXED_PRECISION"] = "no"
