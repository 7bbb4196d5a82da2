"""A model is trained in the evaluation mode that a validation or `from_pretrained` left it in.

It trips after two such steps, if the model has dropout or batch normalization and none of those layers is in training
mode. Under a step limit it also trips if the loop of epochs calls `eval()`, had more turns to take, and has not called
`train()`. A `model.eval()` that no evaluation follows seems chosen, and gets a note. So does one in a loop of
reinforcement learning that never trains in training mode.

```diff
 import torch
 from torch import nn
 from torch.utils.data import DataLoader

 torch.manual_seed(0)
 loader, held_out = DataLoader(torch.randn(64, 4), 8), torch.randn(16, 4)
 model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.1), nn.Linear(16, 4))
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for epoch in range(3):
+    model.train()
     for x in loader:
         optimizer.zero_grad()
         nn.functional.mse_loss(model(x), x).backward()
         optimizer.step()
     model.eval()  # reported here
     with torch.no_grad():
         print(nn.functional.mse_loss(model(held_out), held_out))
```
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field

import torch
from torch import nn

from harness.guards.base import Guard, not_needed, some
from harness.runtime.events.loops import LoopCut
from harness.runtime.events.modes import Evaluated, ModeSet
from harness.runtime.events.steps import StepsWereSkipped
from harness.runtime.events.training import ModelCalled, UpdateEnded
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.modes import Switches
from harness.runtime.watch.lines import Calls, own_calls, where
from harness.runtime.watch.torch import layers
from harness.runtime.watch.torch.evaluations import Evaluations
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.optimizers import held_by

_MOST_PLACES = 32
_AFTER_EACH = "Call model.train() after each evaluation."


@dataclass
class _History:
    """One module's."""

    switch: Calls | None = None  # that put it into evaluation mode
    is_as_loaded: bool = False
    has_predicted: bool = False  # since then
    has_evaluated: bool = False
    updates_since: int = 0
    restorers: set[Calls] = field(default_factory=set)  # that have put it into training mode
    modes: set[bool] = field(default_factory=set)  # of its calls with gradients, since its last update
    updates: int = 0  # in training mode
    site: Calls = ()  # of the last of those that was looked at


class TrainMode(Guard):
    needs = (Switches, Evaluations)
    unseen = not_needed("no optimizer stepped")

    def begin(self) -> None:
        self._histories: weakref.WeakKeyDictionary[nn.Module, _History] = weakref.WeakKeyDictionary()
        self._updates: weakref.WeakKeyDictionary[torch.optim.Optimizer, int] = weakref.WeakKeyDictionary()

    @on(ModeSet)
    def mode_set(self, event: ModeSet) -> None:
        history = self._histories.setdefault(event.module, _History())
        if event.is_training or event.by == "library":
            history.switch, history.has_predicted, history.has_evaluated, history.updates_since = None, False, False, 0
        else:
            history.switch, history.is_as_loaded = event.calls, event.by == "from_pretrained"
        if event.is_training and len(history.restorers) < _MOST_PLACES:
            history.restorers.add(event.calls)

    @on(StepsWereSkipped)
    def forget(self, event: StepsWereSkipped) -> None:
        for history in self._histories.values():
            history.switch, history.modes = None, set()

    @on(ModelCalled)
    def model_called(self, event: ModelCalled) -> None:
        if type(model := unwrapped(event.model)).__hash__ is not None:
            history = self._histories.setdefault(model, _History())
            if torch.is_grad_enabled():
                history.modes.add(model.training)
            else:
                history.has_predicted |= not model.training

    @on(Evaluated)
    def evaluated(self, event: Evaluated) -> None:
        if event.is_sure and event.model is not None and (history := self._histories.get(event.model)):
            history.has_evaluated |= not event.model.training

    @on(UpdateEnded)
    def updated(self, event: UpdateEnded) -> None:
        self.held()
        count = self._updates[event.optimizer] = self._updates.get(event.optimizer, 0) + 1
        for model, history in [each for each in self._histories.items() if each[1].modes]:
            is_usual = history.updates > 1 if True in history.modes else history.updates_since > 1 or not history.switch
            if is_usual or (count > 2 and not history.updates and not history.updates_since):  # such as a teacher
                history.modes = set()
                continue
            held = {id(each) for each in held_by(event.optimizer) if each.requires_grad}
            is_engine = type(event.optimizer).__module__.startswith("deepspeed")  # it holds flat copies
            if not any(id(each) in held or (is_engine and each.requires_grad) for each in model.parameters()):
                continue
            modes, history.modes = history.modes, set()
            history.updates += True in modes
            history.site = own_calls() if True in modes else history.site
            history.updates_since += True not in modes
            if True in modes and history.updates == 2:
                self._look_at_parts(model, held)
            elif history.updates_since == 2:
                self._judge(model, history)

    @on(LoopCut)
    def foresee(self, event: LoopCut) -> None:
        """A cell ends within its first epoch, but still runs the validation that follows it."""
        for model, history in self._histories.items():
            if history.switch and event.loop.holds(history.site) and event.loop.holds(history.switch):
                around = (
                    its for module, its in self._histories.items() if any(each is model for each in module.modules())
                )
                is_restored = any(event.loop.holds(calls) for its in around for calls in its.restorers)
                is_left = not (model.training or history.updates_since or is_restored)
                if is_left and history.has_predicted and event.loop.turns and (effect := _effect(model)):
                    self.fault(
                        "This call puts the model into evaluation mode, and nothing in its loop puts it back. Every "
                        f"later epoch trains {effect}. {_AFTER_EACH}",
                        where(history.switch),
                    )
                history.switch = None  # an outer loop says nothing more of it

    def _judge(self, model: nn.Module, history: _History) -> None:
        if not (history.switch and (effect := _effect(model))):
            return
        if history.is_as_loaded:
            self._say_as_loaded(effect, history.switch)
        elif history.has_evaluated or (history.has_predicted and history.updates):
            what = "This call puts the model into evaluation mode, and training then goes on in it"
            self.fault(f"{what}, {effect}. {_AFTER_EACH}", where(history.switch))
        else:
            what = f"The model is trained in the evaluation mode that this call chose, {effect}."
            self.note(f"{what} Unless that is meant, call model.train() before the loop.", where(history.switch))

    def _look_at_parts(self, model: nn.Module, held: set[int]) -> None:
        """A new module is in training mode, whatever the mode of a pretrained one that it is built around."""
        for prefix, part in model.named_modules():
            history = self._histories.get(part) if type(part).__hash__ is not None else None
            if history and history.switch and history.is_as_loaded and (effect := _effect(part, f"{prefix}.")):
                own = list(part.parameters())
                if sum(id(each) in held for each in own) > len(own) / 2:
                    self._say_as_loaded(effect, history.switch)

    def _say_as_loaded(self, effect: str, calls: Calls) -> None:
        self.fault(
            f"from_pretrained returns the model in evaluation mode, and it is trained in it, {effect}. Call "
            "model.train() before the loop, or model.eval() if that is meant.",
            where(calls),
        )


def _effect(model: nn.Module, prefix: str = "") -> str | None:
    """None if the mode makes no difference, or some layers are in training mode."""
    found = layers.with_modes(model)
    if not found or any(layer.training for layer in found.values()):
        return None
    return f"with no dropout and no batch statistics in {some(prefix + name for name in found)}"
