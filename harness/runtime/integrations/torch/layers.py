"""Tells of the layers that a forward pass builds."""

from __future__ import annotations

import torch
from torch.utils.hooks import RemovableHandle

from harness.runtime.events.gradients import LayerBuilt
from harness.runtime.events.training import BackwardBegan
from harness.runtime.instrument.events import on, publish
from harness.runtime.integrations.torch import module_calls
from harness.runtime.watch.subscriber import Subscriber


class NewLayers(Subscriber):
    _hook: RemovableHandle | None = None

    @on(BackwardBegan)
    def listen(self, _: BackwardBegan) -> None:
        # From torch 2.0.
        register = getattr(torch.nn.modules.module, "register_module_parameter_registration_hook", None)
        if self._hook and self.activity.steps > 2:
            self._hook.remove()
        elif register and not self._hook and self.activity.steps == 2:
            self._hook = register(self.boundary.hook(self._registered))

    def _registered(self, layer: torch.nn.Module, _name: str, parameter: torch.Tensor | None) -> None:
        if module_calls.depth() and self.activity.steps == 3 and parameter is not None:
            publish(LayerBuilt(layer, parameter))
