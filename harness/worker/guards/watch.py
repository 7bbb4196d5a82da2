"""Runs the guards over one call of `train()`.

Losses, labels and gradients are checked in every step. Reading every weight costs more, so that is sampled.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Callable

from harness.worker.context import Job
from harness.worker.events import EventReader
from harness.worker.guards import numbers, samples, weights
from harness.worker.guards.facts import Guard, Parameter, Share, Step
from harness.worker.guards.ledger import Blind, GuardTripped
from harness.worker.guards.probe import Probe
from harness.worker.order import events_file

FIRST_READINGS = (1, 2, 4, 8)
STEPS_BETWEEN_READINGS = 100
_TENSORS_OF_THE_START = 8


class Watch:
    def __init__(self, job: Job, probe: Probe, first_step: int, same_data_on_resume: bool) -> None:
        self._job, self.probe, self._first_step = job, probe, first_step
        every: list[Guard] = [  # a cause comes before its effects
            samples.NoLabels(),
            numbers.NonFinite(),
            numbers.ZeroLoss(),
            numbers.SkippedSteps(),
            samples.EndOfText(bool(probe.reader.is_causal and probe.reader.end_tokens)),
            samples.SameSamples(),
            samples.Resume(_earlier_samples(job) if first_step and same_data_on_resume else {}),
            weights.RankDrift(probe.is_replicated),
            weights.FrozenMoved(),
            weights.NoGradient(),
            weights.Unmoved(probe.is_adaptive, probe.has_master_weights),
        ]
        self._guards = [guard for guard in every if job.guards.is_on(guard.name)]
        self._share = Share()
        self._gradients: dict[str, float] = {}
        self._parameters = {name: Parameter() for name in probe.parameters}
        self._start = {name: probe.values(each) for name, each in probe.parameters.items()}
        self.step: Step | None = None
        if not first_step and job.guards.is_on("agreement"):
            trained = [each for each in probe.parameters.values() if probe.trains(each)]
            chosen = trained[:: max(len(trained) // _TENSORS_OF_THE_START, 1) | 1]
            job.events.emit("start_weights", values=[value for each in chosen for value in probe.some_values(each)])

    def close(self) -> None:
        self.probe.close()

    def after_batch(self, arrays: dict[str, Any], loss: float, chance: str | None) -> None:
        self._share.loss += loss
        self._share.chance = self._share.chance or chance
        self.probe.reader.add(self._share, arrays, loss)

    def before_update(self) -> None:
        self._gradients = self.probe.gradients()
        share = self._share
        share.bad_gradients = [name for name, size in self._gradients.items() if not math.isfinite(size)]
        share.any_gradient = any(self._gradients.values())
        if share.bad_gradients and self.probe.scale() is None and self._job.guards.is_on("non_finite"):
            self.probe.clear_gradients()  # that guard is about to trip, and the weights are still worth saving

    def after_step(self, number: int, epoch: int | None, learning_rate: float, skipped: bool, saves: bool) -> None:
        self._note_gradients(applied=learning_rate > 0 and not skipped)
        shares, updates = zip(*self.probe.gather((self._share, (learning_rate, skipped, self.probe.scale()))))
        self._share = Share()
        learning_rate, skipped, scale = updates[0]
        taken = number - self._first_step
        step = self.step = Step(number, taken, epoch, shares, learning_rate, skipped, scale)
        is_suspect = not math.isfinite(step.loss) or (not skipped and any(share.bad_gradients for share in shares))
        # Before a save too, or damaged checkpoints would push the last good one out.
        if taken in FIRST_READINGS or taken % STEPS_BETWEEN_READINGS == 0 or is_suspect or saves:
            step.parameters = self._read_weights()
        self._job.events.emit(
            "samples",
            step=number,
            checksum=sum(row.exact for row in step.rows) if step.rows else None,
            whole=len(step.rows) == self.probe.rows_per_step,
            sketch=samples.sketch(step),
            chance=next((share.chance for share in shares if share.chance), None),
        )
        self._judge(step, lambda guard: guard.after_step(step), is_a_look=True)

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
            self._judge(step, lambda guard: guard.at_end(step), is_a_look=False)

    def _judge(self, step: Step, ask: Callable[[Guard], str | None], is_a_look: bool) -> None:
        for guard in self._guards:
            try:
                problem = ask(guard)
            except Blind as reason:
                self._job.guards.could_not_look(guard.name, reason)
                continue
            if problem:
                raise GuardTripped(guard.name, step.number, problem)
            if is_a_look:
                self._job.guards.looked(guard.name)

    def _note_gradients(self, applied: bool) -> None:
        for name, parameter in self.probe.parameters.items():
            history, size = self._parameters[name], self._gradients.get(name)
            history.trainable_steps += self.probe.trains(parameter)
            if size is not None:
                history.gradient = max(history.gradient or 0.0, size if math.isfinite(size) else math.inf)
                if applied and math.isfinite(size):
                    history.applied_gradient = max(history.applied_gradient, size)
        self._gradients = {}

    def _read_weights(self) -> list[dict[str, Parameter]]:
        for name, parameter in self.probe.parameters.items():
            history, start, now = self._parameters[name], self._start[name], self.probe.values(parameter)
            if now.layout != start.layout:
                self._start[name] = start = now
            history.moved |= now.fingerprint != start.fingerprint
            history.fingerprint, history.resolution, history.is_half = now.fingerprint, now.resolution, now.is_half
            history.finite = not history.trainable_steps or self.probe.is_finite(parameter)
        return self.probe.gather(self._parameters)


def _earlier_samples(job: Job) -> dict[int, list[int]]:
    logs = job.order.logs
    attempts = sorted(logs.glob("attempt-*"), key=lambda folder: int(folder.name.rpartition("-")[2]))
    events = (event for folder in [*attempts, logs] for event in EventReader(events_file(folder, job.rank)).new())
    return {event["step"]: event["sketch"] for event in events if event["event"] == "samples"}
