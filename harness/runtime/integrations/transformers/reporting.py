"""What only a Trainer knows: where its steps, saves and training end. transformers and paddlenlp share the names."""

from __future__ import annotations

import abc
import contextlib
import math
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Sized

from harness.guards.ledger import GuardTripped
from harness.protocol import events
from harness.protocol.basis import STEPS
from harness.runtime.events.folders import CheckpointWritten
from harness.runtime.events.steps import Evaluated, WeightsRead
from harness.runtime.instrument.boundary import Boundary, Follower
from harness.runtime.process.rank import checkpoints
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.process.rank.training import Training
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.saves import Check, check_from

if TYPE_CHECKING:
    import torch
    from transformers import Trainer, TrainerControl, TrainerState, TrainingArguments


class Reporting(abc.ABC):
    def __init__(self, job: Job, trainer: Trainer) -> None:
        self.job, self.trainer, self.monitor = job, trainer, monitor_of(job)
        self.training: Training | None = None
        self.skipped = False
        self._epoch: int | None = None
        self._where: str | None = None
        self._step: int | None = None  # the last that this training took
        self._saved_step: int | None = None
        self._has_read_a_checkpoint = self._is_in_batch = False
        self.boundary = Boundary(on_error=self._failed)
        # On the instance, since a subclass that overrides one of these need not call ours.
        self.boundary.follow(trainer, "training_step", self._training_step)
        self.boundary.follow(trainer, "save_model", self._save_model)

    @abc.abstractmethod
    def training_step(self, model: torch.nn.Module, inputs: object) -> Follower: ...

    @abc.abstractmethod
    def after_save(self, folder: str) -> None: ...

    @abc.abstractmethod
    def begin(self, args: TrainingArguments, first_step: int) -> Training: ...

    def let_go(self) -> None:
        self.training = None

    @abc.abstractmethod
    def save_checkpoint(self) -> None: ...

    @abc.abstractmethod
    def check_of_weights(self) -> Check:
        """For a folder that should hold the weights as they are now. Every rank calls this."""

    def step_values(self, logs: dict[str, Any]) -> tuple[Any, Any, Any]:
        return logs["loss"], logs.get("grad_norm"), logs.get("learning_rate")

    @contextlib.contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Around `train()`, since the job may catch what that raises."""
        self.monitor.activity.meant_to_train = True
        try:
            yield
        except BaseException as error:
            self.training_ended(error)
            raise
        self.training_ended(None)

    def training_ended(self, error: BaseException | None) -> None:
        if error and not isinstance(error, GuardTripped):
            self.monitor.activity.interrupted(error, self.trainer.state.global_step + 1)
            self.job.after_crash()
        self._is_in_batch = False
        self.let_go()

    def check_evaluation(self, step: int, loss: float) -> None:
        self.monitor.dispatcher.judge(Evaluated(loss), step, own_line())
        self._stop_if_tripped()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self.job.events.emit(events.TrainFrom(state.global_step))
        self._saved_step, self._step, self._where = None, None, own_line()
        if self.job.resume and state.global_step:
            self.monitor.activity.stepped()  # in an earlier attempt, which may have taken every step
        self.training = self.begin(args, state.global_step)
        self.job.phase("train")
        self.job.progress(state.global_step, state.max_steps)

    def on_epoch_begin(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        train_dataloader: Sized,
        **_: object,
    ) -> None:
        with contextlib.suppress(TypeError, ValueError):  # a stream has no length, and no epochs
            len(train_dataloader)
            self._epoch = (self._epoch or 0) + 1

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._stop_if_tripped()

    def on_substep_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self.job.progress()

    on_prediction_step = on_substep_end

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._step = state.global_step
        self.monitor.activity.stepped()
        if self.training:
            # Read before a save too, or damaged checkpoints would push the last good one out.
            self.training.end_step(state.global_step, self._epoch, self._where, read=control.should_save)
            if (step := self.training.recorder.last) and step.number == state.global_step:
                self.skipped = step.skipped
        self.job.progress(state.global_step, state.max_steps)
        if self.job.guards.tripped:
            control.should_log, control.should_save, control.should_evaluate = True, False, False
        elif control.should_save:
            self.job.phase("save")

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if control.should_save and self.training:  # a save that was decided after its step
            if self.job.guards.is_on("non_finite") and (step := self.training.read_weights()):
                self.monitor.dispatcher.judge(WeightsRead(step), step.number, self._where)
            self._stop_if_tripped()
            self.job.phase("save")

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict[str, Any], **_: object
    ) -> None:
        # A compute_loss may log a micro-batch's under that name.
        if "loss" in logs and not self._is_in_batch and not self.job.spec.is_watch:
            loss, grad_norm, rate = self.step_values(logs)
            if (step := self.training and self.training.recorder.last) and self.job.guards.tripped:
                # What the Trainer logs may come from the gradients that were cleared.
                loss = loss if math.isfinite(step.loss) else math.nan
                grad_norm = math.nan if any(share.bad_gradients for share in step.shares) else grad_norm
            self.job.events.emit(
                events.Step(state.global_step, loss, grad_norm, rate, self.skipped, time.process_time())
            )
            if state.global_step >= min(STEPS, state.max_steps):
                self._end_trial()
        self._stop_if_tripped()

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._mark_checkpoint(state.global_step)
        if self.training and not self._has_read_a_checkpoint and self.job.guards.is_on("reload"):
            # The first one only, so that a long run learns early that its saves are worthless.
            self._has_read_a_checkpoint = True
            with self.training.guarding():
                self._read_checkpoint(state.global_step)
            self._stop_if_tripped()
        self.job.phase("train")

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._end_trial()
        if self.training:
            self.training.end()
        self._stop_if_tripped()
        self.let_go()
        self.job.phase("finish")

    def _end_trial(self) -> None:
        if self.job.spec.trial and self.training:
            self.training.read_weights()
            self.monitor.end_trial()

    def _failed(self, reason: str) -> None:
        if self.training:
            self.training.recorder.fail(reason)

    def _training_step(self, model: torch.nn.Module, inputs: object, *_: object, **__: object) -> Follower:
        if self.training:  # or else the job calls it from a loop of its own
            self._is_in_batch = True
            yield from self.training_step(model, inputs)
            self._is_in_batch = False

    def _save_model(self, output_dir: str | None = None, *_: object, **__: object) -> Follower:
        if not (yield).error:
            self.after_save(output_dir or self.trainer.args.output_dir)

    def _read_checkpoint(self, step: int) -> None:
        check, folder = check_from(self.check_of_weights), Path(self.trainer.args.output_dir, f"checkpoint-{step}")
        heard = self.monitor.dispatcher.ask(CheckpointWritten(folder, check)) if self.job.is_main else None
        self.monitor.dispatcher.enter(self.monitor.meet(heard) or [], step, self._where)

    def _mark_checkpoint(self, step: int) -> None:
        self.monitor.meet()
        if self.job.is_main and (checkpoints.folder(self.job) / f"checkpoint-{step}").is_dir():
            checkpoints.mark_complete(self.job, step)
        self._saved_step = step
        self.job.events.emit(events.Checkpoint(step))

    def _stop_if_tripped(self) -> None:
        if self.job.guards.tripped:
            try:
                self._keep_the_work()
            except Exception:  # a save that fails must not hide what tripped
                traceback.print_exc()
            self.job.guards.stop_if_tripped()

    def _keep_the_work(self) -> None:
        # An evaluation may trip after training, and before the job's own save.
        step = self._step
        if not step or self._saved_step == step or self.job.spec.is_watch:  # where a save could push out a real one
            return
        if self.training and self.training.has_damaged_weights():
            return
        self.job.phase("save")
        self.save_checkpoint()
        self._mark_checkpoint(step)
