"""Compares the rows of each evaluation with those that train."""

from __future__ import annotations

import collections
import itertools
import re
import sys
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Mapping, Sequence

import numpy as np
import torch

from harness.runtime.watch import source
from harness.runtime.watch.facts.data import Miscount, Overlap
from harness.runtime.watch.torch import rows, samplers
from harness.runtime.watch.torch.observers.passes import OfPasses, Pass

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_HELD_OUT = {"val", "valid", "validation", "test", "dev", "eval", "heldout", "holdout"}
_DATA = r"_?(ds|set|data|loader|dl)"
_NEARLY_ALL = 0.95
_BATCHES, _MOST_DATASETS, _FEWEST_ROWS = 32, 6, 8


@dataclass
class _Data:
    run: Pass
    dataset: Any
    positions: Sequence[int] | None
    is_held_out: bool
    has_split: bool
    is_evaluated: bool
    given: int | None = None  # rows, by all ranks
    stored: list[int] | None = None

    def stored_rows(self) -> list[int]:
        if self.stored is None:
            self.stored = [] if self.positions is None else rows.of_dataset(self.dataset, self.positions)
        return self.stored


class HeldOut(OfPasses):
    guards = ("held_out",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._waiting: list[_Data] = []
        self._training: _Data | None = None
        self._known: set[tuple[str | None, int | None, bool]] = set()

    def optimizer_made(self, optimizer: Any) -> None:
        """The next fold trains on what the last one held out."""
        if self._training:
            self._settle()
            self._training = None

    def began(self, run: Pass, loader: Any) -> None:
        self._settle()
        positions, prefix = samplers.positions(loader), _prefix_of_library()
        key = run.where, positions if positions is None else len(positions), prefix is None
        if key not in self._known and len(self._known) < _MOST_DATASETS:
            self._known.add(key)
            names = source.words(" ".join(name for name, each in source.variables() if _holds(each, loader)))
            is_held_out = "train" not in prefix if prefix else bool(names & _HELD_OUT) and "train" not in names
            is_held_out &= not _is_called_for_training_data()
            given = None if positions is None else samplers.rows_given(loader)
            self._waiting.append(_Data(run, loader.dataset, positions, is_held_out, _has_split(), bool(prefix), given))

    def gave(self, run: Pass, loader: Any, batch: Any) -> None:
        if run.batches <= _BATCHES and any(each and each.run is run for each in (self._training, *self._waiting)):
            run.rows.append(rows.of_batch(batch))

    def trains(self, run: Pass, loader: Any) -> None:
        self._waiting = [each for each in self._waiting if each.run is not run]
        if not self._training:
            self._training = _Data(run, loader.dataset, samplers.positions(loader), False, False, False)

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if self._waiting and not (model.training and torch.is_grad_enabled()):
            self._waiting[-1].is_evaluated = True

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        self._settle()

    def job_ended(self) -> None:
        self._settle()

    def _settle(self) -> None:
        """A pass that has just begun may yet turn out to train."""
        activity = self.watcher.activity
        for data in list(self._waiting) if self._training else ():
            assert self._training
            if data.is_held_out or data.run.since is None or activity.steps > data.run.since[1] + 1:
                self._waiting.remove(data)
                if data.is_evaluated and (found := _overlap(self._training, data)):
                    self.tell(Overlap(*found, data.is_held_out, data.has_split, data.run.where))
                if data.is_evaluated and data.is_held_out and data.given and data.given != len(data.dataset):
                    self.tell(Miscount(len(data.dataset), data.given, data.run.where))


def _overlap(training: _Data, other: _Data) -> tuple[float, float, bool, bool] | None:
    """The first fields of an `Overlap`."""
    count = None if training.positions is None else len(training.positions)
    if training.positions is not None and other.positions is not None and len(other.positions):
        whole, ours = rows.in_whole(training.dataset, training.positions)
        same, theirs = rows.in_whole(other.dataset, other.positions)
        if whole is same and (shared := float(np.isin(theirs, ours).mean())):
            return shared, 0.0, False, bool(np.isin(ours, theirs).mean() > _NEARLY_ALL)
    trained, evaluated = training.stored_rows(), set(other.stored_rows())
    if not (trained and evaluated):
        trained, evaluated = list(itertools.chain(*training.run.rows)), set(itertools.chain(*other.run.rows))
    if len(evaluated) < _FEWEST_ROWS or not trained:
        return None
    seen, twins = min(len(trained) / (count or len(trained)), 1), collections.Counter(trained)
    matches = len(evaluated & twins.keys())
    duplicates = sum(times for times in twins.values() if times > 1) / len(trained)
    # From a part of the training rows, a few matches say little.
    shared = matches / len(evaluated) / seen if matches >= (3 if seen == 1 else _FEWEST_ROWS) else 0.0
    is_oversampled = seen == 1 and _is_oversampled([*trained, *other.stored_rows()])
    # If only a part of either was read, their sizes must tell.
    is_sampled = seen < 1 or other.positions is None or len(other.stored_rows()) < len(other.positions)
    is_larger = count is None or other.positions is None or len(other.positions) >= count
    holds_training = is_larger if is_sampled else matches > _NEARLY_ALL * len(twins)
    return min(shared, 1), min(duplicates / seen, 1), is_oversampled, holds_training


def _is_oversampled(every: list[int]) -> bool:
    """Among duplicates that come by chance, pairs are the most common, or a few rows have very many copies."""
    counts = sorted(collections.Counter(every).values())
    copied = [times for times in counts if times > 2]
    is_apart = len(copied) >= max(_FEWEST_ROWS, 2 * counts.count(2)) and counts.count(1) >= len(counts) / 4
    return is_apart and copied[-1] <= 3 * copied[len(copied) // 2]


def _prefix_of_library() -> str | None:
    """Of the metrics, if a Trainer's loop of evaluation is the caller."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module == "transformers.trainer" and frame.f_code.co_name == "evaluation_loop":
            return str(frame.f_locals.get("metric_key_prefix"))
        if module.endswith(".loops.evaluation_loop"):
            return "val"
    return None


def _is_called_for_training_data() -> bool:
    for code, line in source.own_calls():
        text = source.text_of(code.co_filename, line)
        is_measured = re.search(r"(eval|test|valid|predict|accuracy)\w*\(.*train", text)
        if is_measured and not re.search(rf"(val|valid|test|dev){_DATA}(?!\w*=)", text):
            return True
    return False


def _holds(variable: Any, loader: Any) -> bool:
    """Accelerate and Fabric each put a loader of their own around it."""
    is_wrapper = "DataLoader" in type(variable).__name__ and not isinstance(variable, type)
    return variable is loader or (is_wrapper and any(each is loader for each in vars(variable).values()))


def _has_split() -> bool:
    """Whether the user's frames hold data that is named as held out, and not also as training data."""
    data = [(source.words(name), id(each)) for name, each in source.variables() if _is_data(each)]
    trained = {key for names, key in data if "train" in names}
    return any(names & _HELD_OUT and key not in trained for names, key in data)


def _is_data(value: Any) -> bool:
    kinds = {kind.__name__ for kind in type(value).__mro__}
    return bool(kinds & {"Dataset", "list", "Tensor", "ndarray"})


OBSERVERS = [HeldOut]
