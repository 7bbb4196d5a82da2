"""Turns what torch's hooks say into batches and updates for a recorder.

A Trainer says itself where its training and its steps begin and end. For any other loop, `OwnLoop` works that out.
"""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any, Callable, Mapping, TypeVar, cast

import torch

from harness.protocol.basis import STEPS
from harness.runtime.events.steps import StepsWereSkipped
from harness.runtime.instrument.boundary import Boundary, close_watch, process
from harness.runtime.instrument.events import publish
from harness.runtime.instrument.importlib_bootstrap_frames import uncompiled
from harness.runtime.integrations.torch.tensors import gradient_of, local_values
from harness.runtime.watch.activity import Activity
from harness.runtime.watch.batches import TARGETS
from harness.runtime.watch.lines import own_calls
from harness.runtime.watch.probe import Gradients, Update
from harness.runtime.watch.recorder import Batch, Recorder
from harness.runtime.watch.steps import Dataset
from harness.runtime.watch.torch import datasets, graph, tensors
from harness.runtime.watch.torch.hooks import Hooks
from harness.runtime.watch.torch.models import Models
from harness.runtime.watch.torch.observe import Products
from harness.runtime.watch.torch.observers import Observers
from harness.runtime.watch.torch.observers.base import Observer
from harness.runtime.watch.torch.optimizers import held_by
from harness.runtime.watch.torch.own_loop import OwnLoop, Session
from harness.runtime.watch.torch.probe import TorchProbe, coupling_in

Method = TypeVar("Method", bound=Callable[..., Any])
_RANDOM = "the model draws random numbers"
_CONTRASTIVE = "the loss contrasts the rows of a batch with each other"


def _harmless(method: Method) -> Method:
    """A fault of ours must not end the job. Each has a boundary of its own, so that the steps are still counted."""

    @functools.wraps(method)
    def wrapper(self: Watcher, *arguments: Any) -> Any:
        return self.boundary.call(method, self, *arguments)

    return cast(Method, wrapper)


class Watcher:
    def __init__(self, session: Session, activity: Activity, is_on: Callable[[str], bool]) -> None:
        self.boundary = Boundary(on_error=self._failed)
        self.activity, self.products = activity, Products(self.boundary)
        activity.models = Models()
        self.recorder: Recorder | None = None
        self._boundaries: dict[type[Observer], Boundary] = {}
        self.may_fork_ranks = False
        self.before_applying: Callable[[], None] | None = None
        self.on_engine_gradient: Callable[[Any], Any] | None = None
        self.on_gradients: Callable[[Callable[[], Gradients]], None] = lambda _: None
        self._session = session
        self.own_loop: OwnLoop | None = OwnLoop(self, session)  # None while a Trainer trains
        self._inputs: dict[str, Any] | None = None  # of the micro-batch that is on its way to backward
        self._random_state: bytes | None = None
        self._datasets: list[Dataset] = []
        self._caught: dict[str, tuple[Any, int]] | None = None  # under DeepSpeed, which takes each gradient away
        self._catching: dict[str, Any] = {}
        self._update: Update | None = None
        self._unclipped: Callable[[], Gradients] | None = None
        self._passes_before_update = 0
        self._other_loss: Any = None
        self._frozen: dict[str, weakref.ref[torch.Tensor]] = {}  # as the last window left them
        self.hooks = Hooks(self, self.boundary)
        self.observers = Observers(self, is_on)

    @property
    def models(self) -> Models:
        return self.activity.models

    def boundary_of(self, observer: type[Observer]) -> Boundary:
        def give_up(reason: str) -> None:
            self.activity.unseen.update(dict.fromkeys(observer.guards, f"watching the job failed with {reason}"))

        return self._boundaries.setdefault(observer, Boundary(", ".join(observer.guards), give_up))

    def _failed(self, reason: str) -> None:
        if self.recorder:
            self.recorder.fail(reason)
        self._session.give_up(reason)

    @_harmless
    def notify(self, method: str, *arguments: Any) -> None:
        self.observers.notify(method, *arguments)

    def last_other_loss(self) -> float | None:
        return None if self._other_loss is None else float(self._other_loss)

    # For a Trainer.

    def hand_over(self, model: Any, optimizer: Any) -> TorchProbe:
        if self.own_loop:
            self.own_loop.end()
        self.own_loop, self.activity.models, self.activity.is_in_trainer = None, Models(), True
        self.models.add(model, learns=True)
        self.hooks.follow_calls(False)
        self.hooks.follow_optimizer(getattr(optimizer, "optimizer", optimizer))
        return TorchProbe(self.models, self.products.layers, may_gather=True)

    def take_back(self) -> None:
        self.notify("trainer_ended")
        for hook in self._catching.values():
            hook.remove()
        self.recorder, self._caught, self._catching, self._inputs = None, None, {}, None
        self.before_applying = self.on_engine_gradient = None
        self.activity.models, self.activity.is_in_trainer, self.own_loop = Models(), False, OwnLoop(self, self._session)

    @_harmless
    def take_batch(self, inputs: Mapping[str, Any]) -> None:
        """Read before the model gets it, since a loss function may take the labels out."""
        self._inputs = tensors.copied(inputs)
        self.observers.notify("batch_taken", inputs)
        self._random_state = tensors.random_state() if self._is_early else None
        self.models.before_forward()

    @_harmless
    def end_batch(self, loss: Any) -> None:
        """A Trainer may find its update with no backward pass."""
        if self._inputs is not None and isinstance(loss, torch.Tensor):
            self._add_batch(loss, 1)

    # From the hooks.

    @property
    def has_begun(self) -> bool:
        """An optimizer alone is no beginning: a job may make one, and then fork the ranks that use it."""
        activity = self.activity
        is_rank = activity.meant_to_train and torch.distributed.is_available() and torch.distributed.is_initialized()
        has_trained = bool(self.recorder or activity.steps or activity.backward_passes)
        return is_rank or has_trained or activity.has_called_a_model or not self.may_fork_ranks

    @property
    def has_inputs(self) -> bool:
        return self._inputs is not None

    @property
    def _is_skimming(self) -> bool:
        return bool(self.recorder and self.recorder.is_skimming)

    def watch_closely(self) -> None:
        """The job does something other than to train. Each place that does so gets windows of its own."""
        if not close_watch.is_open and self.recorder and self.recorder.watch_closely(own_calls()):
            self.open_window()

    def open_window(self) -> None:
        if not close_watch.is_open:
            close_watch.set(True)
            publish(StepsWereSkipped())

    def step_ended(self) -> None:
        if not self._is_skimming:
            self.open_window()
        elif close_watch.is_open:
            close_watch.set(False)
            found = self.models.parameters().items()
            self._frozen = {name: weakref.ref(each) for name, each in found if not each.requires_grad}

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if not close_watch.is_open and not (torch.is_grad_enabled() and model.training):
            self.watch_closely()
        if self.own_loop and not close_watch.is_open:
            self.own_loop.show_life()
        elif self.own_loop:
            self._follow(self.own_loop.model_called, model, arguments, keywords)
            self.notify("model_called", model, arguments, keywords)
            self._session.after_hook()

    def updated_in_backward(self, optimizer: Any) -> None:
        if self.own_loop:
            self._follow(self.own_loop.updated_in_backward, optimizer)
            self._session.after_hook()

    def cannot_follow(self, reason: str) -> None:
        self._session.cannot_follow(reason)

    def called_in_transform(self, model: Any) -> None:
        if self.own_loop:
            self.own_loop.transformed_models.add(model)

    def other_gradient(self, loss: Any) -> None:
        """One that fills no `.grad`. Its loss is known only under torch.func."""
        self.activity.other_gradients += 1
        self._other_loss = loss

    @_harmless
    def look_for_update(self) -> None:
        if self.own_loop:
            self.own_loop.look_for_update()

    @_harmless
    def loader_started(self, loader: Any) -> None:
        if self.own_loop:
            self.own_loop.epoch += 1
        is_first_step = self.recorder.number == self.recorder.first_step if self.recorder else not self.activity.steps
        if is_first_step and torch.distributed.is_initialized() and (found := datasets.summary(loader)):
            self._datasets.append(found)
        self.observers.notify("loader_started", loader)

    @_harmless
    def optimizer_made(self, optimizer: Any) -> None:
        self.activity.meant_to_train = True
        self.watch_closely()
        self.models.optimizers.add(optimizer)
        if self.own_loop:
            self.own_loop.optimizer_made()
        self.observers.notify("optimizer_made", optimizer)

    @_harmless
    def optimizer_loaded(self, optimizer: Any) -> None:
        if self.own_loop:
            self.own_loop.resume(optimizer)
        self.observers.notify("optimizer_loaded", optimizer)

    @_harmless
    def trains(self, asked: list[Any]) -> bool:
        has_models = bool(list(self.models))
        return all(
            isinstance(each, torch.nn.Parameter) or (not has_models and getattr(each, "is_leaf", False))
            for each in asked
        )

    def before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        self.activity.backward_passes += 1
        self._unclipped = None
        if not close_watch.is_open:
            self._skim_batch(loss, divisor)
            if self.own_loop:
                self._session.before_backward()  # a step limit may lie beyond the first window
            return
        if self.own_loop:
            self._follow(self.own_loop.before_backward, loss)
            self._session.after_hook()
            self._session.before_backward()
        self._before_backward(loss, divisor, engine)
        self.notify("before_backward", loss, divisor, engine)

    @_harmless
    def after_backward(self, returned: Mapping[int, Any] | None) -> None:
        if not close_watch.is_open:
            return
        if self.own_loop and self.recorder:
            self.own_loop.after_backward(lambda: self._gradients(1, returned))
        self.observers.notify("after_backward")

    @_harmless
    def before_clipping(self, scale: Any) -> None:
        """Which hides the gradients' size, and spreads one NaN over all of them."""
        if self.recorder and self._caught is None and not (self._unclipped or self._is_skimming):
            self._unclipped = self._gradients(scale)
        self.observers.notify("before_clipping", scale)

    @_harmless
    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        if self.own_loop and close_watch.is_open:
            self.own_loop.before_update(optimizer, is_engine=self._caught is not None)
        loss, self._other_loss = self._other_loss, None
        if loss is not None and self.activity.backward_passes == self._passes_before_update:
            self.products.stand_in([loss] * (self.products.is_open and not self.products.has_seen_any), trains=True)
            self._add_batch(loss, 1)
        if close_watch.is_open:
            self.observers.notify("before_update", optimizer, scale, is_unscaled)
        if self._is_skimming:
            self._update = Update(_no_gradients, _rate(optimizer), lambda: None if scale is None else float(scale))
            self._passes_before_update = self.activity.backward_passes
        elif self.recorder:
            groups = optimizer.param_groups
            rates = [float(group["lr"]) for group in groups if group.get("lr") is not None]
            cast(TorchProbe, self.recorder.probe).is_adaptive = not any("dampening" in group for group in groups)
            gradients = self._unclipped or self._gradients(1 if is_unscaled or scale is None else scale)
            self._unclipped = None
            self._update = Update(gradients, max(rates, default=None), lambda: None if scale is None else float(scale))
            if self.own_loop and len(self.models.optimizers) > 1:
                self._update = self._update._replace(held=self.models.names_of(held_by(optimizer)))
            self._passes_before_update = self.activity.backward_passes
            if self.before_applying:
                self.before_applying()

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        self._after_update(skipped)
        if close_watch.is_open:
            self.notify("after_update", optimizer, skipped)
        if self.own_loop:
            self._follow(self.own_loop.after_update, optimizer)
            self._session.after_hook()

    @_harmless
    def _follow(self, method: Callable[..., None], *arguments: Any) -> None:
        method(*arguments)

    @property
    def _is_early(self) -> bool:
        return not self.recorder or self.recorder.number < STEPS

    @_harmless
    def _before_backward(self, loss: Any, divisor: Any, engine: Any) -> None:
        if self.products.is_open and not self.products.has_seen_any:
            self.products.stand_in(graph.operands(loss), trains=True)
        if self.recorder:
            if engine is not None:
                self._catch_gradients(self.recorder.probe)
            self._add_batch(loss, divisor)

    def _add_batch(self, loss: Any, divisor: Any) -> None:
        if not self.recorder:
            return
        if loss.ndim > 1 and torch.distributed.is_initialized():  # activations, whose gradients another rank has sent
            self.recorder.probe.is_inner_stage, divisor = True, math.inf  # they are no loss, but a NaN still shows
        if self._is_skimming:
            self._skim_batch(loss, divisor)
            if self.own_loop:
                self._session.before_backward()  # a step limit may lie beyond the first window
            return
        self.models.after_forward()
        inputs, self._inputs = self._inputs or {}, None
        found = graph.targets(loss) if self._is_early or "labels" not in inputs else None
        if found:
            inputs.update(tensors.copied({TARGETS: found.values.flatten()}))
        randomness = coupling = None
        if self._is_early:
            randomness = _RANDOM if self._random_state not in (None, tensors.random_state()) else None
            coupling = (
                _CONTRASTIVE
                if found and found.are_other_rows
                else next(filter(None, map(coupling_in, self.models)), None)
            )
        self._random_state = None
        value = local_values(loss.detach()).float().sum() / divisor
        self.recorder.datasets += self._datasets
        self._datasets = []
        self.recorder.add_batch(
            Batch(value.item, lambda: {name: each.numpy() for name, each in inputs.items()}, randomness, coupling)
        )

    def _skim_batch(self, loss: torch.Tensor, divisor: torch.Tensor | float) -> None:
        assert self.recorder
        self._inputs = None
        if type(loss) is torch.Tensor and not loss.ndim and not self.recorder.probe.waits_for_device:
            self.recorder.skimmer.add_batch((loss.item() / float(divisor)).__float__)
        else:
            self.recorder.skimmer.add_batch((local_values(loss.detach()).float().sum() / divisor).item)
        if thawed := [name for name, each in self._frozen.items() if getattr(each(), "requires_grad", False)]:
            self._frozen = {name: each for name, each in self._frozen.items() if name not in thawed}
            self.recorder.note_trainable(thawed)

    @_harmless
    def _after_update(self, skipped: bool) -> None:
        update, self._update = self._update, None
        if update and self.recorder and self._is_skimming:
            self.recorder.skimmer.update = update._replace(skipped=True) if skipped else update
        elif update and self.recorder:
            if self.activity.backward_passes > self._passes_before_update:  # in a closure, inside the step
                update = update._replace(gradients=self._gradients(1))
            self.on_gradients(update.gradients)
            self.recorder.add_update(update._replace(skipped=skipped))

    def _gradients(self, scale: Any, returned: Mapping[int, Any] | None = None) -> Any:
        assert self.recorder
        if self._caught is not None:
            caught, self._caught = self._caught, {}
            return tensors.gradients(caught, scale, is_whole=False)
        found = {
            name: gradient_of(each) if returned is None else returned.get(id(each))
            for name, each in self.models.parameters().items()
        }
        norms = {name: tensors.norm(each) for name, each in found.items() if each is not None}
        return tensors.gradients(norms, scale, cast(TorchProbe, self.recorder.probe).is_replicated)

    def _catch_gradients(self, probe: Any) -> None:
        probe.has_master_weights, self._caught = True, self._caught or {}
        for name, each in self.models.parameters().items():
            if each.requires_grad and name not in self._catching:
                self._catching[name] = each.register_hook(functools.partial(self._catch, name))

    def _catch(self, name: str, gradient: Any) -> Any:
        uncompiled(self._note_gradient, name, gradient)
        return self.on_engine_gradient(gradient) if self.on_engine_gradient else None

    @_harmless
    def _note_gradient(self, name: str, gradient: Any) -> None:
        if self._caught is not None and not (process.is_off or self._is_skimming):
            size, count = tensors.norm(gradient)
            self._caught[name] = torch.hypot(self._caught[name][0], size) if name in self._caught else size, count


def _no_gradients() -> Gradients:
    return Gradients({}, None)


def _rate(optimizer: torch.optim.Optimizer) -> float | None:
    """One that is kept in a tensor may lie on a GPU."""
    rates = [group.get("lr") for group in optimizer.param_groups]
    return max((rate for rate in rates if isinstance(rate, (int, float))), default=None)
