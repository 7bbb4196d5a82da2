"""Puts one training's batches and updates together into `Step`s.

Values come as functions that read them. On a GPU they are called only every few steps, since each read waits for it.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from harness.runtime.instrument.boundary import caught
from harness.runtime.watch.activity import Activity
from harness.runtime.watch.exchange import Exchange
from harness.runtime.watch.histories import Histories, are_read
from harness.runtime.watch.probe import Gradients, Probe
from harness.runtime.watch.steps import Dataset, Parameter, Share, Step

_STEPS_BETWEEN_WAITS = 25
_MOST_BATCHES, _GLIMPSED_BATCHES = 4096, 2


class Unreadable(Exception):
    """Raised on all ranks in the same step, since one that stopped alone would leave the others waiting."""


class Batch(NamedTuple):
    loss: Callable[[], float]
    arrays: Callable[[], Mapping[str, Any]]
    chance: str | None = None
    coupling: str | None = None


class Update(NamedTuple):
    gradients: Callable[[], Gradients]
    learning_rate: float | None
    scale: Callable[[], float | None]
    skipped: bool = False
    held: frozenset[str] | None = None  # by this optimizer, where there are several


@dataclass
class _Open:
    """A step whose values have not been read."""

    batches: list[Batch] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    trained: set[str] = field(default_factory=set)
    facts: list[object] = field(default_factory=list)
    calls_without_gradients: int = 0
    number: int = 0
    epoch: int | None = None
    where: str | None = None


class _Post(NamedTuple):
    """What a rank tells the others. With no step, only its weights."""

    step: Step | None
    parameters: dict[str, Parameter] | None
    failure: str | None


class Recorder:
    def __init__(
        self,
        probe: Probe,
        activity: Activity,
        exchange: Exchange,
        first_step: int,
        *,
        in_lockstep: bool,
        has_known_end: bool,
        reads_weights: bool,
    ) -> None:
        """`in_lockstep`, a rank waits for the others' part of a step. Otherwise it gets each step once it is whole."""
        self.probe, self.first_step, self.number = probe, first_step, first_step
        self._activity = activity
        self.last: Step | None = None
        self.is_whole = self.takes_glimpses = False
        self.datasets: list[Dataset] = []
        self._exchange, self._in_lockstep, self._has_known_end = exchange, in_lockstep, has_known_end
        self._histories = Histories(probe) if reads_weights else None
        self._open = _Open()
        self._closed: list[_Open] = []
        self._failure: str | None = None
        self.add_parameters()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """For what may fail on this rank and no other. They all learn of it with the next step."""
        try:
            yield
        except Exception as error:
            self.fail(caught(error))

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason

    def add_parameters(self) -> None:
        """Those that are new to the probe start their history here."""
        if self._histories:
            with self.alone():
                self._histories.add_new()

    def add_batch(self, batch: Batch) -> None:
        self._open.batches[_MOST_BATCHES:] = [batch]  # a job may take gradients for ever, and no step
        self._note_trained()

    def add_call_without_gradients(self) -> None:
        self._open.calls_without_gradients += 1

    def add_facts(self, facts: list[object]) -> None:
        self._open.facts += facts

    def add_update(self, update: Update) -> None:
        self._open.updates.append(update)
        self._note_trained()

    def end_step(self, number: int, epoch: int | None, where: str | None, read: bool = False) -> Iterator[Step]:
        """Yields the steps that are now whole. `read` asks for the weights in this one."""
        self._closed.append(replace(self._open, number=number, epoch=epoch, where=where))
        self._open, self.number = _Open(), number
        read = read or are_read(number - self.first_step, self._has_known_end)
        if read or not self.probe.waits_for_device or len(self._closed) >= _STEPS_BETWEEN_WAITS:
            self._settle(read)
            yield from self._whole_steps()

    def catch_up(self) -> Iterator[Step]:
        """Yields the steps that are left, and then reads the weights for `last`. Every rank calls this.

        Out of lockstep, that is the end, and `is_whole` tells whether this rank has had the others' ends too.
        """
        self._settle(read=False)
        self.is_whole = False
        self._exchange.post([_Post(None, self._weights(whole=self._has_known_end), self._failure)])
        yield from self._whole_steps()

    def _note_trained(self) -> None:
        """More than once in a step: a GAN freezes one model while the other learns."""
        if self._histories:
            self._open.trained |= {name for name, each in self.probe.parameters().items() if self.probe.trains(each)}

    def _settle(self, read: bool) -> None:
        posts = []
        for closed in self._closed:
            step = Step(closed.number, closed.number - self.first_step, closed.epoch, [Share()], where=closed.where)
            with self.alone():
                self._fill(step, closed)
            is_suspect = not math.isfinite(step.loss) or bool(step.shares[0].bad_gradients and not step.skipped)
            is_read = closed is self._closed[-1] and (read or is_suspect)
            posts.append(_Post(step, self._weights(whole=True) if is_read else None, self._failure))
        self._closed = []
        if posts:
            self._exchange.post(posts)

    def _fill(self, step: Step, closed: _Open) -> None:
        share = step.shares[0]
        for batch in closed.batches:
            loss = batch.loss()
            share.loss += loss
            share.micro_batches += 1
            share.chance, share.coupling = share.chance or batch.chance, share.coupling or batch.coupling
            self.probe.reader.add(share, batch.arrays(), loss)
            if self.takes_glimpses and share.micro_batches <= _GLIMPSED_BATCHES:
                share.glimpse.update(self.probe.reader.glimpse(batch.arrays(), share.micro_batches))
        share.datasets, self.datasets = self.datasets, []
        share.facts = self._activity.read(closed.facts)
        sizes: dict[str, float] = {}
        for update in closed.updates:  # the last is that of the optimizer which counts the steps
            gradients = update.gradients()
            for name, size in gradients.sizes.items():
                sizes[name] = max(sizes.get(name, 0.0), size if math.isfinite(size) else math.inf)
            step.learning_rate, step.scale, step.skipped = update.learning_rate, update.scale(), update.skipped
            step.grad_norm = gradients.norm
            is_finite = all(map(math.isfinite, gradients.sizes.values()))
            if self._histories and update.learning_rate != 0 and not update.skipped and (is_finite or not step.scale):
                applied = {name: size for name, size in gradients.sizes.items() if name in closed.trained}
                self._histories.note_update(applied, update.held)
        share.updates, share.calls_without_gradients = len(closed.updates), closed.calls_without_gradients
        share.bad_gradients = [name for name, size in sizes.items() if not math.isfinite(size)]
        share.any_gradient = any(sizes.values())
        # A fused optimizer skips the step by itself, and does not say so.
        step.skipped |= step.scale is not None and bool(share.bad_gradients)
        step.traits = self.probe.traits()
        if self._histories:
            self._histories.note_gradients(closed.trained, sizes)

    def _weights(self, whole: bool) -> dict[str, Parameter] | None:
        with self.alone():
            if self._histories:
                return self._histories.read() if whole else self._histories.checked()
        return None

    def _whole_steps(self) -> Iterator[Step]:
        while posts := self._exchange.next_round(wait=self._in_lockstep):
            if failure := next((post.failure for post in posts if post.failure), None):
                raise Unreadable(failure)
            readings = [post.parameters for post in posts if post.parameters is not None]
            parameters = readings if len(readings) == len(posts) else []
            steps = [post.step for post in posts if post.step]
            if len(steps) == len(posts):
                shares, skipped = [step.shares[0] for step in steps], any(step.skipped for step in steps)
                self.last = replace(steps[0], shares=shares, skipped=skipped, parameters=parameters)
                yield self.last
            else:  # some rank has ended, perhaps after fewer steps than another
                self.last = self.last and replace(self.last, parameters=() if steps else parameters)
                self.is_whole = True
