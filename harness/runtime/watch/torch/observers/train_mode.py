"""Follows who puts a model into evaluation mode, and whether it is then trained in it."""

from __future__ import annotations

import ast
import sys
import traceback
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Mapping

import torch

from harness.runtime.instrument.boundary import Follower
from harness.runtime.watch import plans, source
from harness.runtime.watch.facts.modes import EvaluationMode, TrainingMode
from harness.runtime.watch.torch import layers
from harness.runtime.watch.torch.following import held_by, is_called_by_user
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

EVALUATES = {"eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test", "dev", "heldout"}
_MOST_PLACES = 32


@dataclass
class _Switch:
    """The call that put a module into evaluation mode."""

    calls: source.Calls
    by_loading: bool
    has_evaluated: bool = False


@dataclass
class _History:
    """One module's."""

    switch: _Switch | None = None
    trainings: set[source.Calls] = field(default_factory=set)  # the calls that put it into training mode
    modes: set[bool] = field(default_factory=set)  # of its calls with gradients, since its last update
    sites: set[source.Calls] = field(default_factory=set)  # of its updates in training mode
    loops: list[tuple[source.Lines, int | None]] = field(default_factory=list)  # around those, with their turns
    threat: TrainingMode | None = None  # to the epochs that a cell does not run
    updates: int = 0
    updates_in_evaluation: int = 0


class TrainMode(Observer):
    guards = ("train_mode", "eval_mode")

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()
        self._trained: list[_History] = []  # these outlive their models
        self._is_switching = False
        self._site: source.Calls = ()
        self._said: set[object] = set()
        self._checked: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.boundary.follow(torch.nn.Module, "train", self._train)

    def _train(self, module: Any, mode: bool = True) -> Follower:
        if self._is_switching:  # each layer calls its children's
            return
        self._is_switching = True
        yield
        self._is_switching = False
        self._switched(module, mode)

    def _switched(self, module: Any, mode: bool) -> None:
        if type(module).__hash__ is None:
            return
        history, calls = self._history(unwrapped(module)), source.own_calls()
        if mode:
            history.switch, history.threat, history.updates_in_evaluation = None, None, 0
            if len(history.trainings) < _MOST_PLACES:
                history.trainings.add(calls)
        elif is_called_by_user():
            history.switch = _Switch(calls, by_loading=False)
            self._foresee(unwrapped(module), history, calls)
        else:
            frames = traceback.walk_stack(sys._getframe())
            is_loading = any(frame.f_code.co_name == "from_pretrained" for frame, _ in frames)
            history.switch = _Switch(calls, by_loading=True) if is_loading else None

    def _history(self, module: Any) -> _History:
        return self._histories.get(module) or self._histories.setdefault(module, _History())

    def trainer_began(self, trainer: Any) -> None:
        self._say(TrainingMode())  # it chooses the mode itself, before each batch

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        model = unwrapped(model)
        history = self._history(model)
        if torch.is_grad_enabled():
            history.modes.add(model.training)
        if history.switch and not model.training and history.switch.calls:
            is_inside = source.own_calls()[1:] == history.switch.calls[1:] != ()
            history.switch.has_evaluated |= not torch.is_grad_enabled() or (is_inside and _evaluates(history.switch))

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        self._site = source.own_calls()

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        self._say(TrainingMode())
        count = self._checked[optimizer] = self._checked.get(optimizer, 0) + 1
        called = [(model, history) for model, history in list(self._histories.items()) if history.modes]
        # In an ordinary step there is nothing to look up.
        if count > 2 and all(each.modes == {True} or each.updates_in_evaluation > 2 for _, each in called):
            for _, history in called:
                history.modes, history.threat, history.updates = set(), None, history.updates + bool(history.updates)
            return
        held = {id(each) for each in held_by(optimizer) if each.requires_grad}
        is_engine = type(optimizer).__module__.startswith("deepspeed")  # it holds flat copies
        for model, history in called:
            if any(id(each) in held or (is_engine and each.requires_grad) for each in model.parameters()):
                self._updated(model, history, held)
            elif count > 2 and len(self._checked) == 1:  # a teacher
                history.updates_in_evaluation = 3

    def _updated(self, model: Any, history: _History, held: set[int]) -> None:
        modes, history.modes = history.modes, set()
        if True in modes:
            history.updates, history.threat = history.updates + 1, None
            if len(history.sites) < _MOST_PLACES:
                history.sites.add(self._site)
            if history.updates == 2:
                loops = zip(source.running_loops(), plans.levels())
                history.loops = [(loop.lines, level.turns) for loop, level in loops]
                self._trained = [*self._trained[-_MOST_PLACES:], history]
                self._look_at_parts(model, held)
            return
        history.updates_in_evaluation += 1
        switch = history.switch
        if not switch:
            return
        names = tuple(layers.with_modes(model)) if _is_all_in_evaluation(model) else ()
        if history.sites and self._site not in history.sites and self._is_evaluating(history):
            self._say(EvaluationMode("updates", source.where(self._site)))
        elif history.updates_in_evaluation == 2 and names:
            was_meant = history.updates or history.trainings or _evaluates(switch)
            kind = "as loaded" if switch.by_loading else "left" if switch.has_evaluated and was_meant else "chosen"
            if kind == "left" and not history.updates and not self._was_before_the_loop(switch):
                kind = "chosen"  # as in a loop of reinforcement learning that never wants dropout
            self._say(TrainingMode(kind, source.where(switch.calls), names))  # type: ignore[arg-type]

    def _was_before_the_loop(self, switch: _Switch) -> bool:
        return _evaluates(switch) or not any(loop.lines.hold(switch.calls) for loop in source.running_loops())

    def _is_evaluating(self, history: _History) -> bool:
        """By the names in the calls that set this backward pass apart from the training's."""
        usual = {call for site in history.sites for call in site}
        apart = [call for call in self._site if call not in usual]
        texts = [source.text_of(code.co_filename, line) for code, line in apart]
        texts += [source.text_of(loop.lines.code.co_filename, loop.lines.first) for loop in source.running_loops()[:1]]
        return bool(EVALUATES & source.words(" ".join(texts)))

    def _look_at_parts(self, model: Any, held: set[int]) -> None:
        """A new module is in training mode, whatever the mode of a pretrained one that it is built around."""
        for prefix, part in model.named_modules():
            switch = getattr(self._histories.get(part), "switch", None)
            if switch and switch.by_loading and (names := [*layers.with_modes(part)]):
                own = list(part.parameters())
                if sum(id(each) in held for each in own) > len(own) / 2 and _is_all_in_evaluation(part):
                    self._say(
                        TrainingMode("as loaded", source.where(switch.calls), (f"{prefix}.{names[0]}", *names[1:]))
                    )
                    return

    def job_ended(self) -> None:
        for history in self._trained:
            if history.threat and not history.updates_in_evaluation and history.switch and history.switch.has_evaluated:
                self._say(history.threat)

    def _foresee(self, model: Any, history: _History, calls: source.Calls) -> None:
        """A cell ends within its first epoch, but still runs the validation that follows it."""
        turns = 1
        for lines, more in history.loops:
            if lines.hold(calls):
                is_restored = any(lines.hold(each) for each in history.trainings)
                if history.updates <= turns and (more or 0) > 1 and not is_restored and not _is_last(lines, calls):
                    names = tuple(layers.with_modes(model))
                    history.threat = TrainingMode("will be left", source.where(calls), names) if names else None
                return
            turns *= more or 0

    def _say(self, fact: TrainingMode | EvaluationMode) -> None:
        if fact not in self._said:
            self._said.add(fact)
            self.tell(fact)


def _is_last(loop: source.Lines, calls: source.Calls) -> bool:
    """Whether that call may come only as the loop ends."""
    line = next(line for code, line in calls if code is loop.code)
    conditions = [each for each in source.enclosing(loop.code.co_filename, line) if isinstance(each, ast.If)]
    inside = (each.test for each in conditions if each.lineno > loop.first)
    return any(not any(isinstance(part, ast.Mod) for part in ast.walk(test)) for test in inside)


def _evaluates(switch: _Switch) -> bool:
    return any(EVALUATES & source.words(code.co_name) for code, _ in switch.calls[:1])


def _is_all_in_evaluation(model: Any) -> bool:
    return not any(layer.training for layer in layers.with_modes(model).values())


OBSERVERS = [TrainMode]
