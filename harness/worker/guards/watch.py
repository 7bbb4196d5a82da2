"""Runs the guards over one call of `train()`.

Losses, labels and gradients are checked in every step. Reading every weight costs more, so that is sampled.
"""

from __future__ import annotations

import contextlib
import math
import traceback
from dataclasses import replace
from typing import Any, Iterator

from harness.worker.context import Job
from harness.worker.events import EventReader
from harness.worker.guards import numbers, samples, weights
from harness.worker.guards.facts import Guard, Parameter, Share, Step
from harness.worker.guards.ledger import Blind, GuardTripped, in_words
from harness.worker.guards.probe import Fact, Probe
from harness.worker.order import events_file

_TENSORS_OF_THE_START = 8
WATCHED = (
    *("no_labels", "non_finite", "zero_loss", "skipped_steps", "end_of_text", "same_samples", "resume"),
    *("rank_drift", "frozen_moved", "no_gradient", "unmoved"),
)


class Unreadable(Exception):
    """Raised on all ranks together, since one that stopped alone would leave the others waiting."""


class Watch:
    def __init__(self, job: Job, probe: Probe, first_step: int, same_data_on_resume: bool) -> None:
        self._job, self.probe, self._first_step = job, probe, first_step
        is_on = job.guards.is_on
        every: list[Guard] = [  # a cause comes before its effects
            samples.NoLabels(),
            numbers.NonFinite(),
            numbers.ZeroLoss(),
            numbers.SkippedSteps(),
            samples.EndOfText(bool(probe.reader.is_causal and probe.reader.end_tokens)),
            samples.SameSamples(),
            samples.Resume(_earlier_samples(job) if first_step and same_data_on_resume and is_on("resume") else {}),
            weights.RankDrift(probe.is_replicated),
            weights.FrozenMoved(),
            weights.NoGradient(),
            weights.Unmoved(probe.is_adaptive, probe.has_master_weights),
        ]
        self._guards = [guard for guard in every if is_on(guard.name)]
        self._failure: str | None = None
        self._batch: dict[str, Any] = {}
        self._trained: list[str] = []
        self._share = Share()
        self._gradients: dict[str, float] = {}
        self._read = probe.parameters if any(guard.reads_weights for guard in self._guards) else {}
        self._parameters = {name: Parameter() for name in self._read}
        with self._alone():
            self._start = {name: probe.values(each) for name, each in self._read.items()}
        self.step: Step | None = None
        if not first_step and is_on("agreement"):
            trained = [each for each in probe.parameters.values() if probe.trains(each)]
            chosen = trained[:: max(len(trained) // _TENSORS_OF_THE_START, 1) | 1]
            job.events.emit("start_weights", values=[value for each in chosen for value in probe.some_values(each)])

    def close(self) -> None:
        self.probe.close()

    def before_batch(self, inputs: Any) -> None:
        """Read now, since a loss function may take the labels out."""
        with self._alone():
            self._batch = self.probe.arrays(inputs)

    def after_batch(self, loss: float, chance: str | None) -> None:
        self._share.loss += loss
        self._share.chance = self._share.chance or chance
        with self._alone():
            self._trained = [name for name, each in self._read.items() if self.probe.trains(each)]
            self.probe.reader.add(self._share, self._batch, loss)

    def before_update(self) -> None:
        with self._alone():
            self._gradients = self.probe.gradients()
        share = self._share
        share.bad_gradients = [name for name, size in self._gradients.items() if not math.isfinite(size)]
        share.any_gradient = any(self._gradients.values())
        if share.bad_gradients and self.probe.scale() is None and self._job.guards.is_on("non_finite"):
            self.probe.clear_gradients()  # that guard is about to trip, and the weights are still worth saving

    def after_step(self, number: int, epoch: int | None, learning_rate: float, skipped: bool, saves: bool) -> None:
        shares, updates = zip(*self._gather((self._share, (learning_rate, skipped, self.probe.scale()))))
        self._share = Share()
        learning_rate, skipped, scale = updates[0]
        # A fused optimizer skips the step by itself, and does not say so.
        skipped = skipped or (scale is not None and any(share.bad_gradients for share in shares))
        self._note_gradients(applied=learning_rate > 0 and not skipped)
        taken = number - self._first_step
        step = self.step = Step(number, taken, epoch, shares, learning_rate, skipped, scale)
        is_suspect = not math.isfinite(step.loss) or (not skipped and any(share.bad_gradients for share in shares))
        # Before a save too, or damaged checkpoints would push the last good one out.
        if weights.are_read(taken) or is_suspect or saves:
            step.parameters = self._read_weights()
        self._job.events.emit(
            "samples",
            step=number,
            checksum=sum(row.exact for row in step.rows) if step.rows else None,
            whole=len(step.rows) == self.probe.rows_per_step,
            sketch=samples.sketch(step),
            chance=next((share.chance for share in shares if share.chance), None),
        )
        self._judge(step, is_end=False)

    def before_late_save(self) -> None:
        """For a save that was decided after its step, as at an epoch's end."""
        if self.step and not self.step.parameters and self._job.guards.is_on("non_finite"):
            self.step.parameters = self._read_weights()
            self._job.guards.judge("non_finite", numbers.damaged_weights(self.step), self.step.number)

    def has_damaged_weights(self) -> bool:
        assert self.step
        return bool(numbers.damaged(replace(self.step, parameters=self.step.parameters or self._read_weights())))

    def at_end(self) -> None:
        if self.step:
            step = self.step = replace(self.step, parameters=self.step.parameters or self._read_weights())
            self._judge(step, is_end=True)

    def _judge(self, step: Step, is_end: bool) -> None:
        for guard in self._guards:
            try:
                problem = guard.at_end(step) if is_end else guard.after_step(step)
            except Blind as reason:
                self._job.guards.could_not_look(guard.name, reason)
                continue
            if problem:
                raise GuardTripped(guard.name, step.number, problem)
            if not is_end or guard.reads_weights:
                self._job.guards.looked(guard.name)

    def _note_gradients(self, applied: bool) -> None:
        for name in self._trained:
            history, size = self._parameters[name], self._gradients.get(name)
            history.trainable_steps += 1
            if size is not None:
                history.gradient = max(history.gradient or 0.0, size if math.isfinite(size) else math.inf)
                if applied and math.isfinite(size):
                    history.applied_gradient = max(history.applied_gradient, size)
        self._gradients = {}

    def _read_weights(self) -> list[dict[str, Parameter]]:
        with self._alone():
            self._note_weights()
        return self._gather(self._parameters)

    def _note_weights(self) -> None:
        for name, parameter in self._read.items():
            history, start, now = self._parameters[name], self._start[name], self.probe.values(parameter)
            if now.layout != start.layout:
                self._start[name] = start = now
            history.moved |= now.fingerprint != start.fingerprint
            history.fingerprint, history.resolution, history.is_half = now.fingerprint, now.resolution, now.is_half
            history.finite = not history.trainable_steps or self.probe.is_finite(parameter)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """For what may fail on this rank and no other. They all hear of it when they next meet."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self._failure = self._failure or in_words(error)

    def _gather(self, fact: Fact) -> list[Fact]:
        gathered = self.probe.gather((fact, self._failure))
        if failure := next((failure for _, failure in gathered if failure), None):
            raise Unreadable(failure)
        return [each for each, _ in gathered]


def _earlier_samples(job: Job) -> dict[int, list[int]]:
    logs = job.order.logs
    attempts = sorted(logs.glob("attempt-*"), key=lambda folder: int(folder.name.rpartition("-")[2]))
    events = (event for folder in [*attempts, logs] for event in EventReader(events_file(folder, job.rank)).new())
    return {event["step"]: event["sketch"] for event in events if event["event"] == "samples"}
