"""Looks for weights that the loss uses and no model lists, for optimizers that are made anew, and at rounding."""

from __future__ import annotations

import sys
import traceback
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Iterator

import torch

from harness.runtime.integrations.torch.tensors import is_sharded, writes
from harness.runtime.watch import source
from harness.runtime.watch.facts.update import Coverage, Rounding
from harness.runtime.watch.lines import is_library, own_line
from harness.runtime.watch.torch import graph, layers
from harness.runtime.watch.torch.following import has_moments, held_by, rate_of, sample, sizes, spread
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_MOST_TENSORS = 64


class Strays(Observer):
    """The guards of weights see what a model lists. This goes by the loss's graph, in steps 2 to 4."""

    guards = ("optimizer",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._step = 0
        self._first: list[tuple[weakref.ref[Any], float]] = []
        self._registering: Any = None
        self._built: dict[int, tuple[weakref.ref[Any], str, str | None]] = {}

    def optimizer_made(self, optimizer: Any) -> None:
        self._optimizers.add(optimizer)

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        step = self.watcher.activity.steps
        if step == self._step or step > 3 or (step > 1 and not self._first):
            return
        self._step = step
        if engine is not None or not self._optimizers or any(map(is_sharded, self.watcher.models)):
            return
        if step == 1:
            self.tell(Coverage())
            strays = self._strays(loss)[:_MOST_TENSORS]
            self._first = list(zip(map(weakref.ref, strays), sizes(strays)))
            register = getattr(torch.nn.modules.module, "register_module_parameter_registration_hook", None)
            if strays and register:
                self._registering = register(self.boundary.hook(self._registered))
        elif step == 3:
            self._registering = self._registering and self._registering.remove()
            self._judge({id(each): each for each in self._strays(loss)})

    def _strays(self, loss: Any) -> list[Any]:
        known = {id(each) for optimizer in self._optimizers for each in held_by(optimizer)}
        known.update(map(id, self.watcher.models.parameters().values()))
        return [each for each in graph.leaves(loss) if isinstance(each, torch.nn.Parameter) and id(each) not in known]

    def _registered(self, layer: Any, _name: str, parameter: Any) -> None:
        frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        is_in_forward = any(code.co_name == "forward" and not is_library(code.co_filename) for code in frames)
        if is_in_forward and hasattr(layer, "reset_parameters") and len(self._built) < _MOST_TENSORS:
            is_matrix = parameter is not None and parameter.ndim > 1
            if is_matrix and self.watcher.activity.steps == 3:
                self._built[id(parameter)] = weakref.ref(parameter), type(layer).__name__, own_line()

    def _judge(self, strays: dict[int, Any]) -> None:
        for reference, name, where in self._built.values():
            if id(reference()) in strays:
                self.tell(Coverage("rebuilt", where, (name,)))
        earlier = [(each, size) for reference, size in self._first if id(each := reference()) in strays]
        still = {
            id(each)
            for (each, before), now in zip(earlier, sizes([each for each, _ in earlier]))
            if now == before and each is not None and each.grad is not None and sizes([each.grad])[0]
        }
        if not still:
            return
        if hidden := [name for name, each in self._hidden() if id(each) in still]:
            self.tell(Coverage("unregistered", own_line(), tuple(hidden)))
        elif loose := [name for name, each in source.variables() if id(each) in still]:
            self.tell(Coverage("loose", own_line(), tuple(loose)))
        else:
            self.tell(Coverage("unowned", own_line(), tuple(str(list(strays[key].shape)) for key in still)))

    def _hidden(self) -> Iterator[tuple[str, Any]]:
        """A teacher may be hidden in a list on purpose, but is then in evaluation mode."""
        held = {id(each) for optimizer in self._optimizers for each in held_by(optimizer)}
        for model in (each for each in self.watcher.models if held & set(map(id, each.parameters()))):
            for name, found in layers.unregistered(model):
                if isinstance(found, torch.Tensor):
                    yield from ((name, each) for each in (graph.leaves(found) if found.grad_fn else [found]))
                elif found.training and not source.words(name) & {"teacher", "ema", "target", "ref", "frozen"}:
                    yield from ((name, each) for each in found.parameters())


@dataclass
class _Life:
    """Of one optimizer."""

    calls: source.Calls
    settings: str
    witness: weakref.ref[Any]
    count: int  # of its tensors
    forebears: int = 0  # like it, in a row
    updates: int = 0
    writes: int = 0
    has_moments: bool = False
    loader: weakref.ref[Any] | None = None
    epochs: int = 0


class Renewals(Observer):
    guards = ("optimizer",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._lives: weakref.WeakKeyDictionary[Any, _Life] = weakref.WeakKeyDictionary()
        self._latest: dict[source.Calls, _Life] = {}
        self._before: weakref.WeakKeyDictionary[Any, _Life] = weakref.WeakKeyDictionary()
        self._loader: weakref.ref[Any] | None = None
        self._is_new_epoch = False
        self._said: set[Coverage] = set()

    def optimizer_made(self, optimizer: Any) -> None:
        if held := held_by(optimizer):
            calls = source.own_calls()
            life = _Life(calls, repr((type(optimizer), optimizer.defaults)), weakref.ref(held[-1]), len(held))
            old = self._latest.get(calls)
            is_alike = old and (old.settings, old.count) == (life.settings, life.count) and old.witness() is held[-1]
            if old and is_alike and old.has_moments:
                self._before[optimizer] = old
            self._lives[optimizer] = self._latest[calls] = life

    def loader_started(self, loader: Any) -> None:
        self._loader, self._is_new_epoch = weakref.ref(loader), True

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        life, old = self._lives.get(optimizer), self._before.pop(optimizer, None)
        if life and self._is_new_epoch:
            life.loader, life.epochs, self._is_new_epoch = self._loader, life.epochs + 1, False
        # Federated and meta-learning loops also make many, but load other weights in between.
        if not (life and old) or optimizer.state or writes(life.witness()) != old.writes:
            return
        life.forebears = old.forebears + 1
        is_same_data = life.loader and old.loader and life.loader() is old.loader()
        if old.updates == 1 and life.forebears > 1:
            self._say(Coverage("each step", source.where(life.calls)))
        elif old.updates > 1 and old.epochs == 1 and is_same_data:
            self._say(Coverage("each epoch", source.where(life.calls)))
        elif life.forebears > 1:
            self._say(Coverage("often", source.where(life.calls)))

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        if (life := self._lives.get(optimizer)) and (witness := life.witness()) is not None:
            life.updates, life.writes = life.updates + 1, writes(witness)
            life.has_moments = life.has_moments or (life.updates < 4 and has_moments(optimizer))

    def _say(self, fact: Coverage) -> None:
        if fact not in self._said:
            self._said.add(fact)
            self.tell(fact)


class Roundings(Observer):
    """A 16-bit tensor whose smallest values move has moved, although most of its update may be lost."""

    guards = ("rounding",)
    UPDATES = 4

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._optimizer: Any = lambda: None
        self._start: list[tuple[weakref.ref[Any], Any, Any]] = []  # with its values, and which have had gradients
        self._updates = 0
        self._is_done = False

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        # Other optimizers may keep master weights, or make up for rounding in another way.
        if self._is_done or skipped or not type(optimizer).__module__.startswith("torch.optim"):
            return
        if not self._start:
            self._begin(optimizer)
        elif optimizer is self._optimizer():
            self._count(optimizer)

    def _begin(self, optimizer: Any) -> None:
        halves = [each for each in held_by(optimizer) if each.element_size() == 2 and each.requires_grad]
        self._is_done = not halves
        peak = max(float(group.get("initial_lr", 0)) for group in optimizer.param_groups)
        if halves and (rate_of(optimizer) or 0) > 0.9 * peak:  # past the warm-up
            self._optimizer = weakref.ref(optimizer)
            self._start = [(weakref.ref(each), sample(each), sample(each).isfinite()) for each in spread(halves, 16)]

    def _count(self, optimizer: Any) -> None:
        tensors = [(reference(), before, pushed) for reference, before, pushed in self._start]
        for each, _, pushed in tensors:
            gradient = getattr(each, "grad", None)
            pushed.logical_and_(pushed.new_zeros(()) if gradient is None or gradient.is_sparse else sample(gradient))
        self._updates += 1
        self._is_done = self._updates == self.UPDATES
        total = sum(int(pushed.sum()) for _, _, pushed in tensors) if self._is_done else 0
        if total:
            still = sum(int((pushed & (sample(each) == before)).sum()) for each, before, pushed in tensors)
            dtype = str(getattr(tensors[0][0], "dtype", "")).replace("torch.", "")
            self.tell(Rounding(still / total, self.UPDATES, dtype, rate_of(optimizer) or 0.0))


OBSERVERS = [Strays, Renewals, Roundings]
