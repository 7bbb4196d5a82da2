"""Observes what really runs, from the model itself and never from the settings."""

from __future__ import annotations

import collections
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from harness.worker.context import Job

_ENGINES = {
    "DataParallel": "dp",
    "DistributedDataParallel": "ddp",
    "FullyShardedDataParallel": "fsdp",
    "FSDPModule": "fsdp",
    "DeepSpeedEngine": "zero",
}


def engine(model: Any) -> dict[str, Any]:
    """What wraps the model that a step calls. torch.compile may wrap that in turn."""
    classes = [kind.__name__ for kind in type(model).__mro__]
    if "OptimizedModule" in classes:
        return engine(next(model.children()))
    name = next((name for name in classes if name in _ENGINES), None)
    if name is None:
        return {"engine": "none", "parallel": "single"}
    found: dict[str, Any] = {"engine": name, "parallel": _ENGINES[name]}
    if name == "DeepSpeedEngine":
        found["zero_stage"] = int(model.zero_optimization_stage())
        found["parallel"] += str(found["zero_stage"])
    if name == "DataParallel":
        found["replicas"] = len(model.device_ids)
        if not model.device_ids:
            found["note"] = (
                "With no GPU, DataParallel makes no replicas. Trainer would double the loss to make up for them; "
                "the harness undoes that."
            )
    return found


def observe(job: Job, model: Any) -> Observation:
    """For a job that does not train: every rank calls the model inside `with observe(job, model)` at least once."""
    return Observation(job, model, training=False)


class Observation:
    """While it is open, counts the multiplications in the model's linear layers by the dtype of their product."""

    def __init__(self, job: Job, model: Any, training: bool) -> None:
        self._job, self._model, self._training = job, model, training
        self._work: collections.Counter[tuple[str, str]] = collections.Counter()
        self._hooks: list[Any] = []

    def __enter__(self) -> None:
        found = engine(self._model)
        if not self._training and found["parallel"] == "single" and torch.distributed.is_initialized():
            found["parallel"] = "ddp"  # with no gradients to exchange, that is a bare model on each rank
        self._job.events.emit("observed", **found)
        layers = [module for module in self._model.modules() if isinstance(module, (torch.nn.Linear, Conv1D))]
        self._hooks = [layer.register_forward_hook(self._count) for layer in layers]

    def __exit__(self, *_: object) -> None:
        for hook in self._hooks:
            hook.remove()
        if self._work:
            (dtype, device), work = self._work.most_common(1)[0]
            share = round(work / max(sum(self._work.values()), 1), 3)
            self._job.events.emit("observed", dtype=dtype, dtype_share=share, device=device)

    def _count(self, _layer: Any, inputs: Any, product: Any) -> None:
        if inputs and isinstance(product, torch.Tensor):
            dtype = str(product.dtype).replace("torch.", "")
            self._work[dtype, product.device.type] += product.numel() * inputs[0].shape[-1]
