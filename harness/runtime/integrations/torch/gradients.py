"""Follows the functions of torch that change gradients: clipping, and a scaler's unscaling."""

from __future__ import annotations

import torch

from harness.runtime.events.gradients import ChangeBegan, ClippingEnded, UnscalingEnded
from harness.runtime.instrument.boundary import close_watch
from harness.runtime.instrument.events import publishing
from harness.runtime.watch.subscriber import Subscriber

Scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


class GradientChanges(Subscriber):
    def begin(self) -> None:
        self._followed: set[type] = set()
        for name, after in (("clip_grad_norm_", _norm_clipped), ("clip_grad_value_", _values_clipped)):
            self.boundary.follow(
                torch.nn.utils, name, publishing(lambda *_, **__: ChangeBegan(), after), gate=close_watch
            )
        self.boundary.follow(Scaler, "__init__", publishing(self._follow_scaler))

    def _follow_scaler(self, scaler: object, *_: object, **__: object) -> None:
        """A subclass may have methods of its own that never call the base's, as FSDP's ShardedGradScaler has."""
        for kind in set(type(scaler).__mro__) - self._followed:
            self._followed.add(kind)
            if "unscale_" in vars(kind):
                follower = publishing(_unscaling, lambda *_, **__: UnscalingEnded())
                self.boundary.follow(kind, "unscale_", follower, gate=close_watch)
            if "step" in vars(kind):  # which leaves the unscaling to a fused optimizer
                self.boundary.follow(kind, "step", publishing(_unscaling), gate=close_watch)


def _unscaling(_scaler: object, optimizer: torch.optim.Optimizer, *_: object, **__: object) -> ChangeBegan:
    return ChangeBegan(optimizer)


def _norm_clipped(
    norm: torch.Tensor, /, parameters: object, max_norm: float, *_: object, **__: object
) -> ClippingEnded:
    return ClippingEnded(max_norm, norm)


def _values_clipped(_: None, /, parameters: object, clip_value: float, *__: object, **___: object) -> ClippingEnded:
    return ClippingEnded(clip_value, None)
