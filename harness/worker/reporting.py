"""Turns a Trainer's callbacks into events, and calls the guards. transformers and paddlenlp share their names."""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import time
import traceback
from typing import Any, Callable, Iterator

from harness.worker import checkpoints
from harness.worker.context import Job
from harness.worker.guards import numbers
from harness.worker.guards.ledger import GuardTripped, in_words
from harness.worker.guards.probe import Probe
from harness.worker.guards.saved import Check, check_from, saves_of
from harness.worker.guards.watch import WATCHED, Unreadable, Watch

STEPS_THAT_ARE_COMPARED = 6


class Reporting(abc.ABC):
    def __init__(self, job: Job, trainer: Any) -> None:
        self.job, self.trainer = job, trainer
        self.watch: Watch | None = None
        self.saves = saves_of(job, self.wait_for_ranks)
        self.learning_rate, self.skipped = 0.0, False
        self._epoch: int | None = None
        self._tripped: GuardTripped | None = None
        self._saved_step: int | None = None
        self._has_read_a_checkpoint = False
        self._finished_step: int | None = None
        self._is_in_batch = False
        # On the instance, since a subclass that overrides one of these need not call ours.
        trainer.training_step = _around(trainer.training_step, self.training_step)
        trainer.save_model = _around(trainer.save_model, self._save_model)

    @abc.abstractmethod
    def training_step(self, usual: Callable[..., Any], model: Any, inputs: Any, *rest: Any, **keywords: Any) -> Any:
        """Calls Trainer's own, `usual`, between `before_batch` and `after_batch`."""

    @abc.abstractmethod
    def after_save(self, folder: str) -> None: ...

    @abc.abstractmethod
    def make_probe(self) -> Probe: ...

    @staticmethod
    @abc.abstractmethod
    def wait_for_ranks() -> None: ...

    @abc.abstractmethod
    def save_checkpoint(self) -> None: ...

    @abc.abstractmethod
    def check_of_weights(self) -> Check:
        """For a folder that should hold the weights as they are now. Every rank calls this."""

    def step_values(self, logs: dict[str, Any]) -> dict[str, Any]:
        return {name: logs.get(name) for name in ("loss", "grad_norm", "learning_rate")}

    @contextlib.contextmanager
    def guarding(self) -> Iterator[None]:
        """Times the guards, and holds a trip back until its step has been logged."""
        began = time.perf_counter()
        try:
            yield
        except GuardTripped as tripped:
            self._tripped = self._tripped or tripped
        except Exception as error:  # a model that the guards cannot read is no reason to lose its training
            traceback.print_exc()
            self._end_watch()
            cause = error if isinstance(error, Unreadable) else in_words(error)
            self.job.guards.give_up(WATCHED, f"reading the model failed with {cause}")
        self.job.guards.seconds += time.perf_counter() - began

    def before_batch(self, inputs: Any) -> None:
        self._is_in_batch = True
        if self.watch:
            with self.guarding():
                self.watch.before_batch(inputs)

    def after_batch(self, loss: Any, chance: str | None) -> None:
        self._is_in_batch = False
        if self.watch:
            value = float(loss.sum())  # on a GPU this waits for the backward pass, which is not the guards' time
            with self.guarding():
                self.watch.after_batch(value, chance)

    def before_update(self) -> None:
        if self.watch:
            with self.guarding():
                self.watch.before_update()

    def check_evaluation(self, step: int, loss: float) -> None:
        problem = None if math.isfinite(loss) else f"The evaluation loss is {loss}. {numbers.USUAL_CAUSES}"
        with self.guarding():
            self.job.guards.judge("non_finite", problem, step)
        self._stop_if_tripped()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.job.events.emit("train_from", step=state.global_step)
        self._saved_step = self._finished_step = None
        self._end_watch()  # of a call of train() that raised
        if any(map(self.job.guards.is_on, (*WATCHED, "agreement", "reload"))):
            with self.guarding():
                self.watch = Watch(self.job, self.make_probe(), state.global_step, self.resumes_in_place(args))
        self.job.phase("train")
        self.job.progress(state.global_step, state.max_steps)

    def resumes_in_place(self, args: Any) -> bool:
        return True

    def on_epoch_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any, **_: Any) -> None:
        with contextlib.suppress(TypeError, ValueError):  # a stream has no length, and no epochs
            len(train_dataloader)
            self._epoch = (self._epoch or 0) + 1

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stop_if_tripped()

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.job.progress()

    on_prediction_step = on_substep_end

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.watch:
            with self.guarding():
                self.watch.after_step(
                    state.global_step, self._epoch, self.learning_rate, self.skipped, control.should_save
                )
        if step := self.watch and self.watch.step:
            self.skipped = step.skipped
        self.job.progress(state.global_step, state.max_steps)
        if self._tripped:
            control.should_log, control.should_save, control.should_evaluate = True, False, False
        elif control.should_save:
            self.job.phase("save")

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_save and self.watch:
            with self.guarding():
                self.watch.before_late_save()
            self._stop_if_tripped()
            self.job.phase("save")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs and not self._is_in_batch:  # a compute_loss may log a micro-batch's under that name
            values = self.step_values(logs)
            if (step := self.watch and self.watch.step) and self._tripped:
                # What the Trainer logs may come from the gradients that were cleared.
                values["loss"] = values["loss"] if math.isfinite(step.loss) else math.nan
                values["grad_norm"] = math.nan if any(s.bad_gradients for s in step.shares) else values["grad_norm"]
            self.job.events.emit(
                "step", step=state.global_step, skipped=self.skipped, cpu=time.process_time(), **values
            )
        self._stop_if_tripped()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._mark_checkpoint(state.global_step)
        if self.watch and not self._has_read_a_checkpoint and self.job.guards.is_on("reload"):
            # The first one only, so that a long run learns early that its saves are worthless.
            self._has_read_a_checkpoint = True
            with self.guarding():
                self._read_checkpoint(state.global_step)
            self._stop_if_tripped()
        self.job.phase("train")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.watch:
            with self.guarding():
                self.watch.at_end()
        self._stop_if_tripped()
        self._end_watch()
        self._finished_step = state.global_step
        self.job.phase("finish")

    def _end_watch(self) -> None:
        if self.watch:
            self.watch.close()
        self.watch = None

    def _save_model(self, usual: Callable[..., Any], output_dir: Any = None, *rest: Any, **keywords: Any) -> Any:
        returned = usual(output_dir, *rest, **keywords)
        self.after_save(output_dir or self.trainer.args.output_dir)
        return returned

    def _read_checkpoint(self, step: int) -> None:
        assert self.watch
        check = check_from(self.check_of_weights)
        problem = (
            self.saves.read(checkpoints.folder(self.job) / f"checkpoint-{step}", check) if self.job.is_main else None
        )
        self.wait_for_ranks()
        if problem := self.watch.probe.gather(problem)[0]:
            raise GuardTripped("reload", step, problem)

    def _mark_checkpoint(self, step: int) -> None:
        self.wait_for_ranks()
        if self.job.is_main and (checkpoints.folder(self.job) / f"checkpoint-{step}").is_dir():
            checkpoints.mark_complete(self.job, step)
        self._saved_step = step
        self.job.events.emit("checkpoint", step=step)

    def _stop_if_tripped(self) -> None:
        tripped, self._tripped = self._tripped, None
        if tripped is None:
            return
        try:
            self._keep_the_work()
        except Exception:  # a save that fails must not hide what tripped
            traceback.print_exc()
        raise tripped

    def _keep_the_work(self) -> None:
        # An evaluation may trip after training, and before the job's own save.
        step = self.watch.step.number if self.watch and self.watch.step else self._finished_step
        if not step or self._saved_step == step or (self.watch and self.watch.has_damaged_weights()):
            return
        self.job.phase("save")
        try:
            self.save_checkpoint()
            self._mark_checkpoint(step)
        finally:
            self.job.phase("train" if self.watch else "finish")


def _around(usual: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return functools.update_wrapper(functools.partial(wrapper, usual), usual)
