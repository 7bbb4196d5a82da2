"""Measures the gradients that an update is about to use."""

from __future__ import annotations

import functools
from typing import Callable, Mapping

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from harness.runtime.instrument.boundary import Boundary, process
from harness.runtime.instrument.importlib_bootstrap_frames import uncompiled
from harness.runtime.integrations.torch.tensors import gradient_of
from harness.runtime.watch.probe import Gradients
from harness.runtime.watch.torch import tensors


class GradientSizes:
    def __init__(self, boundary: Boundary, is_wanted: Callable[[], bool]) -> None:
        self._boundary, self._is_wanted = boundary, is_wanted
        self._caught: dict[str, tuple[Tensor, int]] = {}
        self._hooks: dict[str, RemovableHandle] = {}
        self.is_catching = False  # under DeepSpeed, which takes each gradient away as it comes
        self.on_caught: Callable[[Tensor], Tensor] | None = None  # gives the gradient that the engine gets

    def catch(self, parameters: Mapping[str, Tensor]) -> None:
        self.is_catching = True
        for name, each in parameters.items():
            if each.requires_grad and name not in self._hooks:
                self._hooks[name] = each.register_hook(functools.partial(self._hook, name))

    def remove(self) -> None:
        for hook in self._hooks.values():
            hook.remove()

    def measure(
        self,
        parameters: Mapping[str, Tensor],
        scale: Tensor | float,
        is_whole: bool,
        returned: Mapping[int, Tensor] | None = None,
    ) -> Callable[[], Gradients]:
        """`returned` has what `torch.autograd.grad` gave, by each parameter's id."""
        if self.is_catching:
            caught, self._caught = self._caught, {}
            return tensors.gradients(caught, scale, is_whole=False)
        found = {
            name: gradient_of(each) if returned is None else returned.get(id(each)) for name, each in parameters.items()
        }
        norms = {name: tensors.norm(each) for name, each in found.items() if each is not None}
        return tensors.gradients(norms, scale, is_whole)

    def _hook(self, name: str, gradient: Tensor) -> Tensor | None:
        uncompiled(self._boundary.call, self._add, name, gradient)
        return self.on_caught(gradient) if self.on_caught else None

    def _add(self, name: str, gradient: Tensor) -> None:
        if self._is_wanted() and not process.is_off:
            size, count = tensors.norm(gradient)
            self._caught[name] = torch.hypot(self._caught[name][0], size) if name in self._caught else size, count
