"""The callback that turns Trainer's progress into events, and runs the guards."""

from __future__ import annotations

import math
import random
from typing import Any

import paddle
from paddlenlp.trainer import TrainerCallback

from harness.worker import checkpoints
from harness.worker.context import Job
from harness.worker.guards import NonFinite
from harness.worker.paddle.session import wait_for_ranks


class Reporter(TrainerCallback):
    def __init__(self, job: Job, model: Any, scaled: bool) -> None:
        self._job, self._model, self._scaled = job, model, scaled
        self._guard = NonFinite(self._damaged_parameters, scaled) if job.config.guards.non_finite else None
        self._grad_norm = self._learning_rate = math.nan
        self._skipped = self._applied = False

    def after_backward(self, step: int, loss: Any) -> None:
        """With no gradient scaler, paddlenlp 3 raises at a non-finite loss before any callback hears of it."""
        if self._guard and not self._scaled:
            self._guard.check_loss(step, loss.item())

    def after_evaluation(self, step: int, metrics: dict[str, Any]) -> None:
        """Callbacks hear nothing of `predict`, which has a loss too if its rows have labels."""
        for name in metrics.keys() & {"eval_loss", "test_loss"}:
            if self._guard:
                self._guard.check_evaluation(step, metrics[name])

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._job.events.emit("train_from", step=state.global_step)
        self._applied = state.global_step > 0
        self._job.phase("train")
        self._job.progress(state.global_step, state.max_steps)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Trainer gives every rank the same dropout, and restores it only while it replays the batches of a resumed run.
        paddle.seed(random.Random(f"{args.seed} {state.global_step} {self._job.rank}").getrandbits(31))

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._job.progress()

    on_prediction_step = on_substep_end

    def on_optimizer_begin(self, args: Any, state: Any, control: Any, optimizer: Any, scaler: Any, **_: Any) -> None:
        """Trainer never tells the gradient's norm, and logs the next step's learning rate."""
        self._learning_rate = optimizer.get_lr()
        with paddle.no_grad():
            gradients = (each.grad for each in self._model.parameters() if each.grad is not None)
            flat = (each if each.dtype == paddle.float32 else each.astype("float32") for each in gradients)
            squares = [paddle.matmul(each, each) for each in map(paddle.flatten, flat)]
            self._grad_norm = math.sqrt(paddle.add_n(squares).item())
        if scaler is not None:
            self._grad_norm /= scaler.state_dict()["scale"].item()
        self._skipped = self._scaled and not math.isfinite(self._grad_norm)
        self._applied |= not self._skipped

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._job.progress(state.global_step, state.max_steps)
        self._prepare_save(state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._prepare_save(state, control)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        wait_for_ranks()
        if self._job.is_main:
            checkpoints.mark_complete(self._job, step)
        self._job.events.emit("checkpoint", step=step)
        self._job.phase("train")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" not in logs:
            return
        values = {"loss": logs["loss"], "grad_norm": self._grad_norm, "learning_rate": self._learning_rate}
        self._job.events.emit("step", step=state.global_step, skipped=self._skipped, **values)
        if self._guard:
            self._guard.check_loss(state.global_step, logs["loss"])

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._guard:
            self._guard.check_weights(state.global_step)
            self._guard.check_applied(state.global_step, self._applied)
        self._job.phase("finish")

    def _prepare_save(self, state: Any, control: Any) -> None:
        if control.should_save:
            if self._guard:  # before the save, or damaged checkpoints would push the last good one out
                self._guard.check_weights(state.global_step)
            self._job.phase("save")

    def _damaged_parameters(self) -> list[str]:
        trainable = ((name, each) for name, each in self._model.named_parameters() if not each.stop_gradient)
        return [name for name, each in trainable if not paddle.isfinite(each).all()]
