"""Follows the switching of modules' modes, and looks inside a model's first call in evaluation mode."""

from __future__ import annotations

import ast
import sys
import traceback
import weakref
from types import FrameType
from typing import Literal

import torch
from torch import nn

from harness.runtime.events.modes import ModeIgnored, ModeSet
from harness.runtime.events.steps import JobEnded
from harness.runtime.events.training import BackwardBegan, ModelCalled
from harness.runtime.instrument.boundary import Follower, close_watch
from harness.runtime.instrument.events import on, publish
from harness.runtime.instrument.importlib_bootstrap_frames import as_hook
from harness.runtime.integrations.torch.module_calls import Listening
from harness.runtime.watch import syntax
from harness.runtime.watch.lines import is_called_by_user, is_library, own_calls
from harness.runtime.watch.subscriber import Subscriber
from harness.runtime.watch.torch import layers, tensors
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.samples import sizes

_ATTENTION = "scaled_dot_product_attention"
# torch's native functions. F.dropout and its like call these.
_DROPPING = {"dropout", "feature_dropout", _ATTENTION}
_MOST_EVENTS = 200_000  # of a profiler's, in one call. More come only while something is compiled


class Switches(Subscriber):
    """Publishes `ModeSet`."""

    def begin(self) -> None:
        self._is_switching = False
        self.boundary.follow(nn.Module, "train", self._train, gate=close_watch)

    def _train(self, module: nn.Module, mode: bool = True) -> Follower:
        if self._is_switching:  # each layer calls its children's
            return
        self._is_switching = True
        done = yield
        self._is_switching = False
        if not done.error and type(module).__hash__ is not None:
            publish(ModeSet(unwrapped(module), mode, own_calls(), _chooser()))


def _chooser() -> Literal["user", "from_pretrained", "library"]:
    if is_called_by_user():
        return "user"
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    is_loading = any(code.co_name == "from_pretrained" and is_library(code.co_filename) for code in codes)
    return "from_pretrained" if is_loading else "library"


class FirstEvaluation(Subscriber):
    """Publishes `ModeIgnored`. A profiler sees the call: a torch function mode would change its kernels."""

    def begin(self) -> None:
        self._examined: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._listening: Listening | None = None
        self._profiler = as_hook(self._profile)
        self._events = 0
        self._state = b""

    @on(ModelCalled)
    def model_called(self, event: ModelCalled) -> None:
        self.stop(event)  # the last call may have raised
        wrapper, model = event.model, unwrapped(event.model)
        if model.training or torch.is_grad_enabled() or type(model).__hash__ is None or model in self._examined:
            return
        self._examined.add(model)
        is_compiled = type(wrapper).__module__.startswith("torch._dynamo")
        if is_compiled or any(layer.training for layer in layers.with_modes(model).values()):  # Monte Carlo dropout
            return
        # As a call begins, this wrapper gives every other rank the statistics of the first.
        takes_statistics = isinstance(wrapper, nn.parallel.DistributedDataParallel) and wrapper.process_group.rank() > 0
        before, calls, called = {} if takes_statistics else _statistics(model), own_calls(), weakref.ref(model)

        def after(layer: nn.Module, *_: object) -> None:
            if layer is called():
                self.stop(None)
                now = _statistics(layer) if before else {}
                changed = [key for key in before if now.get(key, before[key]) != before[key]]
                of_norms, others = (
                    tuple(name for name, is_norm in changed if is_norm is each) for each in (True, False)
                )
                if changed:
                    publish(ModeIgnored(calls, statistics=of_norms, buffers=others))

        self._listening, self._events = Listening(self.boundary, after=after), 0
        if sys.getprofile() is None:
            sys.setprofile(self._profiler)

    @on(BackwardBegan, JobEnded)
    def stop(self, event: object) -> None:
        if sys.getprofile() is self._profiler:
            sys.setprofile(None)
        if self._listening:
            self._listening.remove()
            self._listening = None

    def _profile(self, frame: FrameType, event: str, function: object) -> None:
        self._events += 1
        if self._events > _MOST_EVENTS:
            sys.setprofile(None)
        elif event.startswith("c_") and getattr(function, "__name__", None) in _DROPPING:
            self.boundary.call(self._around_dropout, event, getattr(function, "__name__", ""))

    def _around_dropout(self, event: str, name: str) -> None:
        before, self._state = self._state, tensors.random_state()
        if event != "c_return" or before == self._state or not is_called_by_user():
            return
        calls = own_calls()
        if not _is_meant(syntax.calls_at(*calls[0])):
            publish(ModeIgnored(calls, dropout=name))


def _is_meant(calls: list[ast.Call]) -> bool:
    """F.dropout(x, p, training=True) drops in any mode on purpose. A line may also have one that is told no mode."""
    told = [len(each.args) > 2 or any(word.arg == "training" for word in each.keywords) for each in calls]
    functions = [getattr(each.func, "attr", None) for each in calls]
    meant = {function for function, is_told in zip(functions, told) if is_told and function != _ATTENTION}
    return bool(meant) and all(is_told for function, is_told in zip(functions, told) if function in meant)


def _statistics(model: nn.Module) -> dict[tuple[str, bool], float]:
    """The size of each buffer that holds one number for each feature, by its name and whether its layer is a norm."""
    found = {
        (f"{prefix}.{name}".lstrip("."), layers.keeps_statistics(layer)): each
        for prefix, layer in model.named_modules()
        if layers.keeps_statistics(layer) or _is_own(layer)
        for name, each in layer.named_buffers(recurse=False)
        if each.ndim == 1 and each.is_floating_point() and not each.is_meta
    }
    return dict(zip(found, sizes(list(found.values()))))


def _is_own(layer: nn.Module) -> bool:
    code = getattr(type(layer).forward, "__code__", None)
    return bool(code and not is_library(code.co_filename))
