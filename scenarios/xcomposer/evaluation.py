"""An evaluation loss that is the same at any batch size and any number of ranks."""

from __future__ import annotations

from typing import Any

from model import NO_LOSS

from harness.job import Job
from harness.job.torch import Trainer


class TokenLossTrainer(Trainer):
    """`eval_loss` is the mean over all answer tokens. Trainer's own is a mean of the batches' means."""

    def __init__(self, job: Job, **arguments: Any) -> None:
        super().__init__(job, compute_metrics=token_loss, **arguments)

    def evaluation_loop(self, *arguments: Any, metric_key_prefix: str = "eval", **keywords: Any) -> Any:
        output = super().evaluation_loop(*arguments, metric_key_prefix=metric_key_prefix, **keywords)
        if f"{metric_key_prefix}_token_loss" in output.metrics:
            output.metrics[f"{metric_key_prefix}_loss"] = output.metrics.pop(f"{metric_key_prefix}_token_loss")
        return output


def token_loss(gathered: Any) -> dict[str, float]:
    """The predictions are the model's `row_losses`."""
    return {"token_loss": float(gathered.predictions.sum(dtype="float64") / (gathered.label_ids != NO_LOSS).sum())}
