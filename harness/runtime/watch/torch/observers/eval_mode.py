"""Tells evaluation from the other calls that no backward pass follows, and looks at the mode in which it runs."""

from __future__ import annotations

import ast
import collections
import contextlib
import inspect
import sys
import traceback
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import torch
from torch.nn.parallel import DistributedDataParallel

from harness.runtime.watch import source
from harness.runtime.watch.facts.modes import EvaluationMode
from harness.runtime.watch.lines import is_library
from harness.runtime.watch.torch import layers, tensors
from harness.runtime.watch.torch.following import held_by, sizes
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.module_calls import Listening
from harness.runtime.watch.torch.observers.base import Observer
from harness.runtime.watch.torch.observers.train_mode import EVALUATES

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_MEASURES = {"accuracy", "perplexity", "predict", "inference", "infer", "metrics", "estimate"}
# Such calls are made in training mode on purpose.
_PURPOSES = {
    *("pseudo", "teacher", "ema", "momentum", "target", "rollout", "action", "actions", "act", "policy", "fake"),
    *("noise", "mc", "monte", "uncertainty", "calibrate", "recalibrate", "bn", "adapt", "tta", "warmup", "summary"),
}
_LOOKS, _MOST_SITES, _CALLS_UNDER_A_TRAINER = 3, 256, 2000


@dataclass
class _Run:
    """One line's calls of one model in training mode, since the last backward pass."""

    fact: EvaluationMode
    model: weakref.ref[Any]
    has_gradients: bool
    is_named: bool  # as an evaluation
    is_generating: bool
    was_chosen: bool  # training mode, right after a call in evaluation mode
    first_input: object
    calls: int = 0
    repeats_input: bool = False


class EvalMode(Observer):
    guards = ("eval_mode",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._runs: dict[tuple[int, source.Calls], _Run] = {}
        self._looks: collections.Counter[tuple[int, source.Calls]] = collections.Counter()
        self._training_calls: set[tuple[Any, int]] = set()
        self._training_loaders: weakref.WeakSet[Any] = weakref.WeakSet()
        self._started: list[tuple[weakref.ref[Any], int]] = []  # since the last backward pass, with their lengths
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._most_optimizers = 0
        self._was_evaluated: weakref.WeakSet[Any] = weakref.WeakSet()  # since the last backward pass
        self._examined: weakref.WeakSet[Any] = weakref.WeakSet()
        self._said: set[object] = set()
        self._trainer_model: Any = None
        self._between_steps: Any = None
        self._calls_left = _CALLS_UNDER_A_TRAINER
        self._examining: Any = None

    # A Trainer's own calls are right. Those of its callbacks come between its steps.

    def trainer_began(self, trainer: Any) -> None:
        self._trainer_model = weakref.ref(trainer.model)

    def batch_taken(self, inputs: Mapping[str, Any]) -> None:
        self._between_steps = self._between_steps and self._between_steps.remove()

    def trainer_ended(self) -> None:
        self._trainer_model = None
        self.batch_taken({})

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        self._optimizers.add(optimizer)
        self._most_optimizers = max(self._most_optimizers, len(self._optimizers))
        if self._trainer_model and self._calls_left > 0 and not self._between_steps:
            self._between_steps = Listening(self.boundary, self._called_under_trainer)

    def _called_under_trainer(self, module: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if self._calls_left > 0:
            self._calls_left -= 1
            self.model_called(module, arguments, keywords)

    # For every loop.

    def loader_started(self, loader: Any) -> None:
        if hasattr(loader.dataset, "__getitem__"):
            with contextlib.suppress(TypeError, NotImplementedError):
                self._started = [*self._started[-7:], (weakref.ref(loader), len(loader))]

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        # As a call begins, this wrapper gives every other rank the statistics of the first.
        takes_statistics = isinstance(model, DistributedDataParallel) and model.process_group.rank() > 0
        is_compiled, model = type(model).__name__ == "OptimizedModule", unwrapped(model)
        if not model.training:
            self._was_evaluated.add(model)
            if not torch.is_grad_enabled() and model not in self._examined and not is_compiled:
                self._examine(model, takes_statistics)
            return
        key = id(model), source.own_calls()
        if key not in self._runs:
            if self._looks[key] >= _LOOKS or len(self._looks) >= _MOST_SITES:
                return
            self._looks[key] += 1
            if not (run := self._begin(model, key[1], arguments, keywords)):
                self._looks[key] = _LOOKS
                return
            self._runs[key] = run
        run = self._runs[key]
        run.calls += 1
        if run.calls == 2 and not run.has_gradients:
            run.repeats_input = run.first_input == _summary(arguments, keywords) != []

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        if len(self._training_calls) < _MOST_SITES:
            self._training_calls.update(source.own_calls())
        self._judge(is_end=False)
        self._training_loaders.update(
            loader for reference, _ in self._started[-1:] if (loader := reference()) is not None
        )
        self._started = []
        self._was_evaluated.clear()

    def job_ended(self) -> None:
        self._judge(is_end=True)

    def _begin(self, model: Any, calls: source.Calls, arguments: Any, keywords: Mapping[str, Any]) -> _Run | None:
        active = {name: layer for name, layer in layers.with_modes(model).items() if layer.training}
        if not (active and calls) or next(model.parameters(), None) is None:
            return None
        stack = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
        if any(code.co_name == "update_bn" or code.co_filename.endswith("checkpoint.py") for code in stack):
            return None
        apart = [call for call in calls if call not in self._training_calls]
        usual = {code for code, _ in self._training_calls}
        functions = source.words(" ".join(code.co_name for code, _ in apart if code not in usual))
        texts = [source.text_of(code.co_filename, line) for code, line in apart]
        loops = [each.lines for each in source.running_loops()[:1] if not each.lines.hold(tuple(self._training_calls))]
        texts += [source.text_of(each.code.co_filename, each.first) for each in loops]
        written = source.words(" ".join(texts))
        is_named = bool(functions & (EVALUATES | _MEASURES) or written & EVALUATES)
        if (functions | written) & _PURPOSES - ({"target"} if is_named else set()):
            is_taught = "teacher" in written and any(map(layers.drops, active.values()))
            if is_taught and not torch.is_grad_enabled():
                self._say(EvaluationMode("teacher", source.where(calls), tuple(active)))
            return None
        has_statistics = any(map(layers.keeps_statistics, active.values()))
        return _Run(
            EvaluationMode("training", source.where(calls), tuple(active), has_statistics),
            weakref.ref(model),
            torch.is_grad_enabled(),
            is_named,
            any(code.co_name == "generate" for code in stack),
            model in self._was_evaluated,
            None if torch.is_grad_enabled() else _summary(arguments, keywords),
        )

    def _judge(self, is_end: bool) -> None:
        runs, self._runs = self._runs, {}
        has_trained = self.watcher.activity.steps > 0
        others = [
            length for loader, length in self._started if loader() is None or loader() not in self._training_loaders
        ]
        for key, run in runs.items():
            if run.repeats_input:  # to sample from the dropout
                continue
            is_first = self._looks[key] == 1
            reads_other_data = has_trained and any(run.calls >= max(length, 2) for length in others)
            is_named = run.is_named and (has_trained or not run.has_gradients or is_end)
            if run.has_gradients:
                is_sure = is_named and (reads_other_data or (is_end and is_first))
            else:
                is_alone = self._most_optimizers < 2  # a GAN samples in training mode
                is_last = is_end and has_trained and is_first and is_alone
                is_sure = (is_named and (is_alone or reads_other_data)) or is_last or (reads_other_data and is_alone)
                is_sure = is_sure or (run.is_generating and self._trainer_model is not None)
                is_sure = is_sure and (is_named or is_last or run.is_generating or self._trains(run.model()))
            if is_sure and not (run.was_chosen and not is_named):
                self._say(run.fact)
            elif is_sure or (not run.has_gradients and (is_named or reads_other_data)):
                self._say(run.fact._replace(kind="perhaps"))

    def _trains(self, model: Any) -> bool:
        held = {id(each) for optimizer in self._optimizers for each in held_by(optimizer)}
        return model is None or not held.isdisjoint(map(id, model.parameters()))

    def _examine(self, model: Any, takes_statistics: bool) -> None:
        """Its first call in evaluation mode, for layers that take no notice of the mode."""
        self._examined.add(model)
        self._say(EvaluationMode())
        if self._examining:  # of a call that raised
            self._examining.remove()
        if any(layer.training for layer in layers.with_modes(model).values()):  # Monte Carlo dropout
            return
        buffers = () if takes_statistics else model.named_buffers()
        statistics = {name: each for name, each in buffers if "running_" in name and not each.is_meta}
        state, before, reference = tensors.random_state(), sizes(list(statistics.values())), weakref.ref(model)
        where, listed = source.where(source.own_calls()), set(map(id, model.modules()))

        def after_layer(layer: Any, *_: Any) -> None:
            if layer.training and id(layer) not in listed and "Dropout" in type(layer).__name__ and layers.drops(layer):
                self._say(EvaluationMode("always drops", source.where(source.own_calls()), (type(layer).__name__,)))
            if layer is not reference():
                return
            self._examining = self._examining.remove()
            now = sizes(list(statistics.values()))
            if changed := [name for name, old, new in zip(statistics, before, now) if old != new]:
                self._say(EvaluationMode("statistics", where, tuple(changed)))
            for place, name in _deaf_dropouts(layer) if state != tensors.random_state() else ():
                self._say(EvaluationMode("always drops", place, (name,)))

        self._examining = Listening(self.boundary, after=after_layer)

    def _say(self, fact: EvaluationMode) -> None:
        if fact not in self._said:
            self._said.add(fact)
            self.tell(fact)


def _summary(arguments: Any, keywords: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    given = [each for each in (*arguments, *keywords.values()) if isinstance(each, torch.Tensor)]
    return [(*each.shape, size) for each, size in zip(given, sizes(given))]


def _deaf_dropouts(model: Any) -> Iterator[tuple[str | None, str]]:
    """Calls in the user's layers that drop values, in a `forward` that leaves nothing else to the mode."""
    for kind in {type(layer) for layer in model.modules()}:
        code = getattr(inspect.unwrap(kind.forward), "__code__", None)
        if code is None or is_library(code.co_filename):
            continue
        for node in ast.walk(source.tree(code.co_filename)):
            is_function = isinstance(node, ast.FunctionDef) and node.name == code.co_name
            if is_function and node.lineno - len(node.decorator_list) == code.co_firstlineno:  # type: ignore[attr-defined]
                calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
                passed_on = {part for call in calls for part in (*call.args, *(each.value for each in call.keywords))}
                if all(each in passed_on for each in ast.walk(node) if getattr(each, "attr", None) == "training"):
                    for call in filter(_drops, calls):
                        yield source.where(((code, call.lineno),)), source.name_of(call)


def _drops(call: ast.Call) -> bool:
    given = {each.arg: each.value for each in call.keywords}
    if source.name_of(call) == "scaled_dot_product_attention":
        return "dropout_p" in given and getattr(given["dropout_p"], "value", None) != 0
    is_functional = source.name_of(getattr(call.func, "value", call)) in ("F", "functional")
    return (
        is_functional and source.name_of(call).startswith("dropout") and "training" not in given and len(call.args) < 3
    )


OBSERVERS = [EvalMode]
