"""Watches a script in which no Trainer trains, through torch's hooks for every module and every optimizer."""

from __future__ import annotations

import collections
import time
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook
from transformers.pytorch_utils import Conv1D

from harness.errors import InputError, Unsupported
from harness.worker.context import Job
from harness.worker.torch import adapter, observe, precision

_MULTIPLYING = (torch.nn.Linear, Conv1D, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)
_SECONDS_BETWEEN_SIGNS = 1.0
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


class OwnLoop:
    def __init__(self, job: Job) -> None:
        # Here, since torch before 2.0 lacks them, and every other job runs without.
        from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

        self._job = job
        self.has_trainer = False
        self._engine: dict[str, Any] = {"engine": "none", "parallel": "single"}
        # Products by dtype and device: those that train, and the others.
        self._work: dict[bool, collections.Counter[tuple[str, str]]] = collections.defaultdict(collections.Counter)
        self._optimizers: set[Any] = set()
        self._steps, self._last_sign = 0, 0.0
        self._hooks = [
            register_module_forward_hook(self._after_forward),
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        ]

    def stand_down(self) -> None:
        """A Trainer trains, and reports on that itself."""
        while self._hooks:
            self._hooks.pop().remove()

    def conclude(self) -> None:
        """The harness cannot apply the cell's settings to such a script, so only those that it had are supported."""
        if not self._hooks:
            return
        self.stand_down()
        job = self._job
        if job.order.entry == "preview":
            raise InputError("--preview shows the batches of a Trainer, and the script trained none.")
        seen = self._report()
        if self._steps:
            job.record(optimizer_steps=self._steps)
            self._check_weights()
        if "dtype" not in seen:
            raise Unsupported("The script finished, but it ran no Trainer and no torch layer, so nothing was observed.")
        asked = {"dtype": _name(precision.dtype(job.config.precision.dtype)), "parallel": job.config.parallel.engine}
        if unmet := [f"{key} was {seen[key]}, not {value}" for key, value in asked.items() if seen[key] != value]:
            why = "its Trainer never trains" if self.has_trainer else "it has no Trainer to take the cell's settings"
            raise Unsupported(f"The script finished, but {why}: {' and '.join(unmet)}.")

    def _report(self) -> dict[str, Any]:
        seen = dict(self._engine)
        if self.has_trainer and seen["parallel"] == "single" and self._job.ranks > 1 and not self._steps:
            seen["parallel"] = "ddp"  # Trainer evaluates a share on each rank, with a bare model
        if work := self._work[True] or self._work[False]:
            (dtype, device), most = work.most_common(1)[0]
            seen.update(dtype=dtype, dtype_share=round(most / max(sum(work.values()), 1), 3), device=device)
        self._job.events.emit("observed", **seen)
        return seen

    def _after_forward(self, module: Any, _inputs: Any, product: Any) -> None:
        if _is_compiling():
            return
        if time.monotonic() > self._last_sign + _SECONDS_BETWEEN_SIGNS:
            self._sign_of_life()
        if self._steps:
            return
        if isinstance(module, _MULTIPLYING) and isinstance(product, torch.Tensor):
            self._work[product.requires_grad][_name(product.dtype), product.device.type] += product.numel()
        elif (found := observe.engine(module))["parallel"] != "single":
            self._engine = found

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if self._job.order.entry == "preview":
            raise SystemExit(0)
        self._optimizers.add(optimizer)

    def _after_step(self, *_: Any) -> None:
        self._steps += 1
        if self._steps == 1:
            self._report()
            self._job.note("The script has a loop of its own: it has no step limit, and no guard but non_finite.")
            self._job.phase("train")
        if self._steps < 100 or time.monotonic() > self._last_sign + _SECONDS_BETWEEN_SIGNS:
            self._sign_of_life()

    def _sign_of_life(self) -> None:
        self._last_sign = time.monotonic()
        self._job.progress(self._steps or None)

    def _check_weights(self) -> None:
        trained = [each for one in self._optimizers for group in one.param_groups for each in group["params"]]
        damaged = sum(not torch.isfinite(adapter.local_values(each)).all() for each in trained)
        problem = (
            f"{damaged} of the {len(trained)} tensors that the script's optimizer trains are not finite after "
            f"{self._steps} steps. Usual causes: a learning rate that is too high, or fp16 with no gradient scaler."
        )
        self._job.guard("non_finite", problem if damaged else None)


def _name(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")
