"""DeepSpeed's engine runs the backward pass and the update itself, out of sight of torch's hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness.runtime.instrument.boundary import Follower
from harness.runtime.integrations.deepspeed import private
from harness.runtime.integrations.torch.hooks import Hooks

if TYPE_CHECKING:
    from deepspeed import DeepSpeedEngine


def follow(hooks: Hooks, kind: type) -> None:
    def setup(*_: object, **__: object) -> Follower:
        """It steps the optimizer to allocate its state."""
        yield from hooks.as_one_step()

    def backward(engine: DeepSpeedEngine, loss: object, *_: object, **keywords: object) -> Follower:
        divisor = engine.gradient_accumulation_steps() if keywords.get("scale_wrt_gas", True) else 1
        yield from hooks.backward_pass(loss, divisor, is_engine=True)

    def step(engine: DeepSpeedEngine, *_: object, **__: object) -> Follower:
        if engine.is_gradient_accumulation_boundary():
            hooks.listener.before_update(engine.optimizer, private.loss_scale(engine), False)
            if (yield from hooks.as_one_step()):
                hooks.listener.after_update(engine.optimizer, not engine.was_step_applied())

    for name, follower in (("__init__", setup), ("backward", backward), ("step", step)):
        hooks.boundary.follow(kind, name, follower)
