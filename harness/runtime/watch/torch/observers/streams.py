"""Follows random streams that must differ: between a loader's workers, between epochs, and between ranks."""

from __future__ import annotations

import ast
import contextlib
import json
import multiprocessing
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import torch

from harness.protocol.basis import STEPS
from harness.runtime.instrument.boundary import Follower
from harness.runtime.integrations.torch.loaders import fetch_rows
from harness.runtime.watch import plans, source
from harness.runtime.watch.facts.data import Draws, Streams
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.torch import generators, samplers
from harness.runtime.watch.torch.following import follow, is_called_by_user
from harness.runtime.watch.torch.observers.base import Observer
from harness.runtime.watch.torch.observers.passes import OfPasses, Pass

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_WORKERS, _MOST_SEEDINGS = 8, 64


class WorkerStreams(OfPasses):
    """Each worker notes the generators that its first batch drew from.

    It notes them in a file, since a worker shares no memory with us under forkserver (Python 3.14) or spawn (macOS).
    """

    guards = ("random_streams",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._children: set[int | None] = set()  # before the last start of a loader
        self._is_first = True  # in a worker
        self._earlier: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()
        self.boundary.follow(*fetch_rows(), self._fetch, always=True)
        follow(self, torch.utils.data.DataLoader, "__iter__", before=self._clear)

    def _note_of(self, worker: int | None, parent: int | None = None) -> Path:
        return self.watcher.activity.scratch / f"draws-{parent or os.getpid()}-{worker}"

    def _clear(self, loader: Any) -> None:
        if loader.num_workers:
            self._children = _children()
            running = set(map(self._note_of, self._children))  # the workers of another loader go on
            for note in set(self.watcher.activity.scratch.glob(f"draws-{os.getpid()}-*")) - running:
                note.unlink()

    def _fetch(self, fetcher: Any, *_: Any) -> Follower:
        worker = torch.utils.data.get_worker_info()
        if worker is None or not self._is_first:
            return
        self._is_first = False
        before = {name: (each, generators.position(each)) for name, each in _generators(fetcher.dataset)}
        yield
        used = {name: generators.stream(each) for name, (each, at) in before.items() if generators.position(each) != at}
        if parent := multiprocessing.parent_process():
            with contextlib.suppress(OSError):  # the guard then says that it could not look
                self._note_of(os.getpid(), parent.pid).write_text(json.dumps([worker.id, used]))

    def optimizer_made(self, optimizer: Any) -> None:
        self._earlier.clear()

    def began(self, run: Pass, loader: Any) -> None:
        if loader.num_workers and not samplers.is_stream(loader):  # workers that have served before are not new
            run.notes = list(map(self._note_of, _children() - self._children))

    def gave(self, run: Pass, loader: Any, batch: Any) -> None:
        if run.trains and run.notes and run.batches >= (count := min(loader.num_workers, _WORKERS)):
            noted, run.notes = dict(filter(None, map(_read, run.notes))), None
            if noted.keys() >= set(range(count)):
                self.tell(self._judge(loader, [noted[number] for number in range(count)], run.where))
            else:
                self.watcher.activity.unseen["random_streams"] = "the workers of a loader could not be watched"

    def _judge(self, loader: Any, workers: list[dict[str, int]], where: str | None) -> Streams:
        first, earlier = workers[0], self._earlier.get(loader, {})
        self._earlier[loader] = first
        if shared := [name for name in first if any(other.get(name) == first[name] for other in workers[1:])]:
            return Streams("workers", where, tuple(shared))
        # Rows that are drawn from a seed of their own come in another order, if the loader shuffles.
        repeated = [name for name in first if earlier.get(name) == first[name]] if samplers.shuffles(loader) else []
        return Streams("worker epochs" if repeated else None, where, tuple(repeated))


def _children() -> set[int | None]:
    return {each.pid for each in multiprocessing.active_children()}


def _read(note: Path) -> tuple[int, dict[str, int]] | None:
    """None for a worker that has not finished its first batch."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads(note.read_bytes())
    return None


def _generators(dataset: Any) -> Iterator[tuple[str, Any]]:
    yield from generators.shared(on_gpu=False).items()
    holders = [dataset]
    for holder in holders:
        fetch = getattr(type(holder), "__getitem__", None) or getattr(type(holder), "__call__", None)  # noqa: B004
        named = getattr(getattr(fetch, "__code__", None), "co_names", ())
        scope = {name: each for name, each in getattr(fetch, "__globals__", {}).items() if name in named}
        for name, each in {**scope, **getattr(holder, "__dict__", {})}.items():
            if generators.is_generator(each):
                yield name, each
            elif len(holders) < 16 and name in ("dataset", "transform", "transforms", "augment"):
                holders += each if isinstance(each, list) and name == "transforms" else [each]


@dataclass
class _Seeding:
    seed: int
    calls: source.Calls
    state: int
    loops: list[source.Lines]  # in whose every turn it gets the same seed


class Reseeding(Observer):
    """A seed that is set again while one model trains, and not taken back, gives it the same numbers again."""

    guards = ("random_streams",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._last: _Seeding | None = None  # since the last backward pass
        self._lasting: list[_Seeding] = []
        self._states: set[tuple[int, int]] = set()  # at the backward passes that followed one
        self._site: source.Calls = ()
        self._state: int | None = None
        self._steps = -1  # before the last of those
        self._is_random = self._has_said = False
        self._seedings = self._passes = 0
        follow(self, torch, "manual_seed", after=self._seeded)
        follow(self, torch, "set_rng_state", after=lambda *_, **__: setattr(self, "_last", None))

    def _seeded(self, generator: Any, *_: Any, **__: Any) -> None:
        self._seedings += 1
        if self._seedings <= _MOST_SEEDINGS and is_called_by_user("transformers", "accelerate", "lightning"):
            calls = source.own_calls()
            loops = [each.lines for each in source.running_loops() if _repeats(each, calls)]
            self._last = _Seeding(generator.initial_seed(), calls, _state(), loops)

    def optimizer_made(self, optimizer: Any) -> None:
        self._last, self._lasting, self._states, self._passes = None, [], set(), 0

    optimizer_loaded = optimizer_made

    def loader_started(self, loader: Any) -> None:
        """Each start draws a number, which matters only to a loader that shuffles with it."""
        is_shuffled = type(samplers.chain(loader)[-1]) is torch.utils.data.RandomSampler and loader.generator is None
        self._is_random |= is_shuffled
        self._state = None
        if self._last and not is_shuffled:
            self._last.state = _state()

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        seeding, self._last = self._last, None
        self._passes += 1
        if not seeding and self._passes > STEPS:
            return
        now, steps, self._site = _state(), self.watcher.activity.steps, source.own_calls()
        if self._passes == 1:
            self.tell(Streams())
        if seeding:
            is_in_each_step = steps == self._steps + 1 and seeding.state != now
            # Two passes of one step may need the same dropout, as in a sharpness-aware update.
            if steps > self._steps and (seeding.seed, now) in self._states and (self._is_random or is_in_each_step):
                self._say(seeding)
            self._states.add((seeding.seed, now))
            self._lasting.append(seeding)
            self._steps = steps
        else:
            self._is_random |= self._state not in (None, now)
        self._state = now

    def job_ended(self) -> None:
        """A cell ends within its first epoch."""
        for seeding in filter(None, [*self._lasting, self._last]):
            if self._is_random and any(each.hold(self._site) for each in seeding.loops):
                self._say(seeding)

    def _say(self, seeding: _Seeding) -> None:
        if not self._has_said:
            self._has_said = True
            self.tell(Streams("reseeded", source.where(seeding.calls)))


def _repeats(loop: source.Loop, calls: source.Calls) -> bool:
    line = next(line for code, line in calls if code is loop.frame.f_code)
    changing = source.assigned(loop.node)
    if loop.conditions or (plans.turns(loop) or 0) < 2 or any("opt" in name for name in changing):
        return False
    for code, at in calls:
        for call in (each for each in source.calls_at(code, at) if "seed" in source.name_of(each) and each.args):
            parts = list(ast.walk(call.args[0]))
            is_here = (code, at) == (loop.frame.f_code, line) and not any(isinstance(each, ast.Call) for each in parts)
            if isinstance(parts[0], ast.Constant) or (is_here and not changing & set(map(source.name_of, parts))):
                return True
    return False


def _state() -> int:
    return hash(tuple(generators.position(each) for name, each in generators.shared().items() if "torch" in name))


class RankStreams(Observer):
    """Noise and time steps are drawn between an update and the model's call. Dropout is drawn inside that."""

    guards = ("random_streams",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._state: int | None = None

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        self._state = _state() if self.watcher.activity.steps < 3 and torch.distributed.is_initialized() else None

    def loader_started(self, loader: Any) -> None:
        self._state = None

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        before, self._state = self._state, None
        if before is not None and before != _state():
            self.tell(Draws(_state(), own_line()))


OBSERVERS = [WorkerStreams, Reseeding, RankStreams]
