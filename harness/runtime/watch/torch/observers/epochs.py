"""Whether epochs differ where they are shuffled, and how ranks and a stream's workers divide each."""

from __future__ import annotations

import ast
import itertools
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DistributedSampler

from harness.runtime.watch import source
from harness.runtime.watch.facts.data import Division, Order, WorkerRows
from harness.runtime.watch.mentions import is_switched_off
from harness.runtime.watch.torch import rows, samplers
from harness.runtime.watch.torch.following import follow, is_called_by_user
from harness.runtime.watch.torch.observers.passes import OfPasses, Pass, loop_of_epochs

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_FEWEST_ROWS = 8


class Epochs(OfPasses):
    guards = ("shuffling",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._starts: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
        self._told: weakref.WeakKeyDictionary[Any, source.Calls] = weakref.WeakKeyDictionary()
        follow(self, DistributedSampler, "set_epoch", after=self._epoch_set)

    def _epoch_set(self, _: None, sampler: Any, *__: Any, **___: Any) -> None:
        self._told[sampler] = source.own_calls()

    def optimizer_made(self, optimizer: Any) -> None:
        """Another training may repeat the order of the last."""
        self._starts.clear()

    def optimizer_loaded(self, optimizer: Any) -> None:
        self._starts.clear()

    def gave(self, run: Pass, loader: Any, batch: Any) -> None:
        if run.batches <= _FEWEST_ROWS and sum(map(len, run.rows)) < _FEWEST_ROWS:
            run.rows.append(rows.of_batch(batch))
            self._compare(run, loader)

    def trains(self, run: Pass, loader: Any) -> None:
        is_first = loader not in self._starts
        self.tell((is_first and self._foresee(run, loader)) or Order())
        self._compare(run, loader)

    def _compare(self, run: Pass, loader: Any) -> None:
        start = list(itertools.chain(*run.rows))
        if run.trains and len(start) >= _FEWEST_ROWS:
            is_varied = len(set(start)) > 0.75 * len(start)
            if is_varied and samplers.shuffles(loader) and self._starts.get(loader) == start:
                is_distributed = isinstance(samplers.chain(loader)[-1], DistributedSampler)
                self.tell(Order("untold" if is_distributed else "repeated", run.where))
            self._starts[loader] = start

    def _foresee(self, run: Pass, loader: Any) -> Order | None:
        """A cell ends within its first epoch."""
        (loop, turns), sampler = loop_of_epochs(), samplers.chain(loader)[-1]
        if not loop or turns == 1:
            return None
        if type(sampler) is DistributedSampler and sampler.shuffle and is_called_by_user("tqdm"):
            return Order("untold" if turns else "perhaps untold", run.where) if self._is_untold(sampler, loop) else None
        if turns and samplers.is_in_order(loader) and not samplers.is_stream(loader) and _is_sorted(loader):
            return Order("sorted", run.where)
        return None

    def _is_untold(self, sampler: Any, loop: source.Loop) -> bool:
        here, names = loop.frame.f_code.co_filename, source.names_in(loop.frame)
        mentions = [
            each
            for file in source.own_files()
            for each in ast.walk(source.tree(file))
            if isinstance(each, ast.Attribute) and _sets_epoch(each)
            if not (file == here and is_switched_off(file, each.lineno, names))
        ]
        calls = self._told.get(sampler)
        if calls is None or len(mentions) != 1:
            return calls is None and not mentions and not _makes_sampler(loop)
        given = [each.args for each in source.calls_at(*calls[0]) if source.name_of(each) == "set_epoch"]
        is_constant = bool(given and given[0]) and isinstance(given[0][0], ast.Constant)
        return not _makes_sampler(loop) and (is_constant or not loop.lines.hold(calls))


def _sets_epoch(node: ast.Attribute) -> bool:
    is_stored = isinstance(node.ctx, ast.Store) and "sampler" in source.name_of(node.value).lower()
    return node.attr == "set_epoch" or (is_stored and node.attr in ("epoch", "seed"))


def _makes_sampler(loop: source.Loop) -> bool:
    """Then each epoch may have a seed, or data, of its own."""
    return any(source.words(name) & {"sampler", "loader", "dataloader", "dl"} for name in source.assigned(loop.node))


def _is_sorted(loader: Any) -> bool:
    labels = rows.labels(loader.dataset)
    classes = len(set(labels))
    changes = sum(one != other for one, other in zip(labels, labels[1:]))
    is_even = classes > 1 and min(map(labels.count, set(labels))) >= _FEWEST_ROWS
    return is_even and changes == classes - 1 and len(loader) >= 2 * classes


class Shares(OfPasses):
    guards = ("sharding",)
    BATCHES = 64

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def trains(self, run: Pass, loader: Any) -> None:
        if loader in self._seen or not torch.distributed.is_initialized():
            return
        self._seen.add(loader)
        sampler, data = samplers.chain(loader)[-1], None
        if samplers.draws_each_row(loader) and is_called_by_user("tqdm"):  # a library may send out rank 0's batches
            data = rows.of_dataset(loader.dataset, range(len(loader.dataset)), most=64)
        seed = sampler.seed + sampler.epoch if type(sampler) is DistributedSampler and sampler.shuffle else None
        has_epochs = bool(loop_of_epochs()[1])
        self.tell(Division(samplers.dividers(loader), seed, hash(tuple(data)) if data else None, has_epochs, run.where))

    def gave(self, run: Pass, loader: Any, batch: Any) -> None:
        workers = loader.num_workers
        if workers < 2 or not samplers.is_stream(loader) or run.batches > self.BATCHES:
            return
        run.rows.append(rows.of_batch(batch))
        if run.trains and run.batches % workers == 0:
            are_same = _repeat_each_other([list(itertools.chain(*run.rows[at::workers])) for at in range(workers)])
            if are_same or run.batches <= 2 * workers:
                self.tell(WorkerRows("same" if are_same else None, run.where, workers))


def _repeat_each_other(workers: list[list[int]]) -> bool:
    """Duplicates in the data fall to any worker, so it is no accident if each one falls to another."""
    own = [set(each) for each in workers]
    within, across = sum(map(len, workers)) - sum(map(len, own)), sum(map(len, own)) - len(set().union(*own))
    is_copy = len(own[0]) > 2 and workers[0] in workers[1:]
    return is_copy or (not within and (1 - 1 / len(workers)) ** across < 1e-4)


OBSERVERS = [Epochs, Shares]
