"""The callback that attaches events and guards to paddlenlp's Trainer."""

from __future__ import annotations

import contextlib
import math
import random
from typing import Any, Callable

import paddle
from paddlenlp.trainer import TrainerCallback

from harness.worker.context import Job
from harness.worker.guards.saved import Check, blind_check, check_from
from harness.worker.paddle import adapter, probe, session
from harness.worker.paddle.observe import observation
from harness.worker.reporting import STEPS_THAT_ARE_COMPARED, Reporting


class Reporter(Reporting, TrainerCallback):
    def __init__(self, job: Job, trainer: Any) -> None:
        super().__init__(job, trainer)
        self._grad_norm = math.nan
        self._observed = False

    def make_probe(self) -> probe.PaddleProbe:
        self._probe = probe.PaddleProbe(self.trainer)
        return self._probe

    wait_for_ranks = staticmethod(session.wait_for_ranks)

    def save_checkpoint(self) -> None:
        adapter.save_checkpoint(self.trainer)

    def check_of_weights(self) -> Check:
        return probe.Snapshot(self.trainer.model) if self.job.is_main else blind_check("another rank saves")

    def step_values(self, logs: dict[str, Any]) -> dict[str, Any]:
        """Trainer never tells the gradient's norm, and logs the next step's learning rate."""
        return {"loss": logs["loss"], "grad_norm": self._grad_norm, "learning_rate": self.learning_rate}

    def training_step(self, usual: Callable[..., Any], model: Any, inputs: Any, *rest: Any, **keywords: Any) -> Any:
        self.before_batch(inputs)
        first, self._observed = not self._observed, True
        with observation(self.job, model) if first else contextlib.nullcontext():
            loss = usual(model, inputs, *rest, **keywords)
        self.after_batch(
            loss, probe.chance_in(model) if self.trainer.state.global_step < STEPS_THAT_ARE_COMPARED else None
        )
        if self.watch and self.job.guards.is_on("non_finite") and not self.trainer.args.fp16:
            # paddlenlp 3 would raise at a non-finite loss at once, before the guard could keep a checkpoint.
            return loss if math.isfinite(loss.item()) else paddle.zeros_like(loss)
        return loss

    def after_save(self, folder: str) -> None:
        if not self.trainer.is_in_train and self.job.is_main and self.job.guards.is_on("reload"):
            self.saves.expect(folder, check_from(self.check_of_weights), self.trainer.state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        super().on_step_begin(args, state, control)
        # Trainer gives every rank the same dropout, and restores it only while it replays the batches of a resumed run.
        paddle.seed(random.Random(f"{args.seed} {state.global_step} {self.job.rank}").getrandbits(31))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # As transformers does. Without it, a trip at the job's end would find no checkpoint.
        control.should_save |= state.global_step >= state.max_steps and args.save_strategy.value == "steps"
        super().on_step_end(args, state, control)

    def on_optimizer_begin(self, args: Any, state: Any, control: Any, optimizer: Any, scaler: Any, **_: Any) -> None:
        self.learning_rate = optimizer.get_lr()
        squares = probe.squared_gradients(self.trainer.model, scaler.state_dict()["scale"].item() if scaler else 1.0)
        self._grad_norm = math.sqrt(sum(squares.values()))
        self.skipped = args.fp16 and not math.isfinite(self._grad_norm)
        if self.watch:
            self._probe.take_squares(squares)
            self.before_update()
