"""The callback that turns Trainer's progress into events, and runs the guards."""

from __future__ import annotations

import time
from typing import Any

import torch
from transformers import TrainerCallback

from harness.worker import checkpoints
from harness.worker.context import Job
from harness.worker.guards import NonFinite
from harness.worker.torch import adapter
from harness.worker.torch.session import wait_for_ranks


class Reporter(TrainerCallback):
    def __init__(self, job: Job, trainer: Any) -> None:
        self._job, self._trainer = job, trainer
        watched = job.config.guards.non_finite
        self._guard = NonFinite(self._damaged_parameters, scaled=trainer.args.fp16) if watched else None
        self._step_began = self._seconds = 0.0
        self._skipped = self._applied = False
        self.tokens = 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._job.events.emit("train_from", step=state.global_step)
        self._applied = state.global_step > 0
        self._job.phase("train")
        self._job.progress(state.global_step, state.max_steps)
        if getattr(args, "eval_on_start", False) and not hasattr(type(args), "eval_on_start"):
            self._trainer.evaluate()  # for a Trainer that is older than this option
        self._step_began = time.perf_counter()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step_began = time.perf_counter()

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._job.progress()

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._job.progress()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._seconds += time.perf_counter() - self._step_began
        self._skipped = bool(self._trainer.accelerator.optimizer_step_was_skipped)
        self._job.progress(state.global_step, state.max_steps)
        self._applied |= not self._skipped
        self._before_save(state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._before_save(state, control)

    def _before_save(self, state: Any, control: Any) -> None:
        if control.should_save:
            # Before the save, or damaged checkpoints would push the last good one out.
            self._check_weights(state.global_step)
            self._job.phase("save")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        wait_for_ranks()
        if self._job.is_main:
            checkpoints.mark_complete(self._job, state.global_step)
        self._job.events.emit("checkpoint", step=state.global_step)
        self._job.phase("train")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            values = {name: logs.get(name) for name in ("loss", "grad_norm", "learning_rate")}
            self._job.events.emit("step", step=state.global_step, skipped=self._skipped, **values)
            if self._guard:
                self._guard.check_loss(state.global_step, logs["loss"])

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        suffix = "" if state.global_step else "_before"
        scores = [name for name in metrics if name != "epoch" and not name.endswith(("time", "_per_second"))]
        self._job.record(**{name + suffix: metrics[name] for name in scores})
        if self._guard and "eval_loss" in metrics:
            self._guard.check_evaluation(state.global_step, metrics["eval_loss"])

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._check_weights(state.global_step)
        if self._guard:
            self._guard.check_applied(state.global_step, self._applied)
        if self.tokens:
            self._job.record(tokens_per_second=self.tokens * self._job.ranks / self._seconds)
        self._job.phase("finish")

    def _check_weights(self, step: int) -> None:
        if self._guard:
            self._guard.check_weights(step)

    def _damaged_parameters(self) -> list[str]:
        trainable = ((name, each) for name, each in self._trainer.model.named_parameters() if each.requires_grad)
        return [name for name, each in trainable if not torch.isfinite(adapter.local_values(each)).all()]
