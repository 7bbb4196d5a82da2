"""The callback that attaches events and guards to transformers' Trainer."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable

from transformers import TrainerCallback

from harness.worker.context import Job
from harness.worker.guards.saved import Check, blind_check
from harness.worker.reporting import STEPS_THAT_ARE_COMPARED, Reporting
from harness.worker.torch import adapter, probe, session
from harness.worker.torch.observe import Observation
from harness.worker.torch.save_hooks import SaveHooks
from harness.worker.torch.saved import Snapshot


class Reporter(Reporting, TrainerCallback):
    def __init__(self, job: Job, trainer: Any) -> None:
        super().__init__(job, trainer)
        self._step_began = self._seconds = 0.0
        self._tokens = 0
        self._observed = False
        self._hooks = SaveHooks(self.saves, job.is_main) if job.guards.is_on("reload") else None

    def make_probe(self) -> probe.TorchProbe:
        return probe.TorchProbe(self.trainer, keep_weights_finite=self.job.guards.is_on("non_finite"))

    wait_for_ranks = staticmethod(session.wait_for_ranks)

    def save_checkpoint(self) -> None:
        adapter.save_checkpoint(self.trainer)

    def check_of_weights(self) -> Check:
        model = self.trainer.model
        if not adapter.can_gather(model):
            return blind_check("the first FSDP keeps its weights flat")
        return Snapshot(model) if self.job.is_main or adapter.is_sharded(model) else blind_check("another rank saves")

    def resumes_in_place(self, args: Any) -> bool:
        return not args.ignore_data_skip

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        super().on_train_begin(args, state, control)
        if self._hooks:
            self._hooks.training_begins()
        if getattr(args, "eval_on_start", False) and not hasattr(type(args), "eval_on_start"):
            self.trainer.evaluate()  # for a Trainer that is older than this option
        self._step_began = time.perf_counter()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        super().on_step_begin(args, state, control)
        self._step_began = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.skipped = bool(self.trainer.accelerator.optimizer_step_was_skipped)
        super().on_step_end(args, state, control)
        self._seconds += time.perf_counter() - self._step_began

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        suffix = "" if state.global_step else "_before"
        scores = [name for name in metrics if name != "epoch" and not name.endswith(("time", "_per_second"))]
        self.job.record(**{name + suffix: metrics[name] for name in scores})
        if "eval_loss" in metrics:
            self.check_evaluation(state.global_step, metrics["eval_loss"])

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._hooks:
            with self.guarding():
                self._hooks.training_ends(self.trainer.model, state.global_step)
        super().on_train_end(args, state, control)
        if self._tokens and self._seconds:
            self.job.record(tokens_per_second=self._tokens * self.job.ranks / self._seconds)

    def training_step(self, usual: Callable[..., Any], model: Any, inputs: Any, *rest: Any, **keywords: Any) -> Any:
        trainer = self.trainer
        if hasattr(inputs, "keys") and hasattr(inputs.get("input_ids"), "numel"):
            self._tokens += inputs["input_ids"].numel()
        self.learning_rate = max(float(group["lr"] or 0) for group in trainer.optimizer.param_groups)
        is_compared = trainer.state.global_step < STEPS_THAT_ARE_COMPARED and self.job.guards.is_on("agreement")
        drawn = probe.random_state(trainer.args.device) if is_compared else None
        self.before_batch(inputs)
        first, self._observed = not self._observed, True
        with Observation(self.job, model, training=True) if first else contextlib.nullcontext():
            loss = usual(model, inputs, *rest, **keywords)
        chance = None
        if is_compared:
            is_random = drawn != probe.random_state(trainer.args.device)
            chance = "the model draws random numbers, as dropout does" if is_random else probe.chance_in(trainer.model)
        self.after_batch(loss, chance)
        if trainer.accelerator.sync_gradients:
            self.before_update()
        return loss

    def after_save(self, folder: str) -> None:
        if self._hooks:
            with self.guarding():
                self._hooks.saved(self.trainer.model, folder)
