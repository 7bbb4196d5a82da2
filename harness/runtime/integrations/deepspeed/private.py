"""The reaches into DeepSpeed."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Iterator

from harness.runtime.instrument.registry import around, assign

if TYPE_CHECKING:
    from deepspeed import DeepSpeedEngine

_SHARDING = "deepspeed.runtime.zero.partition_parameters"


def allow_on_cpu() -> None:
    import deepspeed.ops
    from deepspeed.accelerator import get_accelerator

    # Its shared-memory all-reduce compiles for minutes on first use. gloo does the same work.
    # Only that op's entry is ever read. Asking for the table would probe every op, which takes over a second.
    known = vars(deepspeed.ops).get("__compatible_ops__", {})
    assign(deepspeed.ops, "__compatible_ops__", {**known, "deepspeed_shm_comm": False})
    # It refuses fp16 on a processor without fp16 instructions, although torch emulates them.
    assign(get_accelerator(), "is_fp16_supported", lambda: True)


def loss_scale(engine: DeepSpeedEngine) -> float | None:
    """The engine's own `loss_scale()` is the setting, not the scale of the moment."""
    if not engine.fp16_enabled():
        return None
    # Without ZeRO, newer releases keep it in an object of its own.
    return float(getattr(engine.optimizer, "loss_scale_config", engine.optimizer).cur_scale)


def send_no_bfloat16() -> None:
    """For one rank, which has nobody to send its weights to, and a gloo that would refuse to."""
    from deepspeed import DeepSpeedEngine

    around(DeepSpeedEngine, "_broadcast_model", lambda *_: None)


def takes_fractional_loss_scale() -> bool:
    """Newer releases of DeepSpeed declare `fp16.min_loss_scale` a whole number, even where fp16 is off."""
    try:
        from deepspeed.runtime.precision_config import DeepSpeedFP16Config
    except ImportError:
        return True
    return DeepSpeedFP16Config.model_fields["min_loss_scale"].annotation is not int


@contextlib.contextmanager
def outside_zero_init() -> Iterator[None]:
    """Inside a script's own `zero.Init`, every module that is made would be sharded. It has no public pause."""
    sharding = sys.modules.get(_SHARDING)
    context = getattr(sharding, "top_level_context", None)
    if context:
        context.unpatch_init_and_builtins()
    try:
        yield
    finally:
        if context:
            context.patch_init_and_builtins()


def follow_factory(usual: object, replacement: object) -> None:
    """`zero.Init` ends by putting back the functions of torch that it saw at its import."""
    sharding = sys.modules.get(_SHARDING)
    for name in [name for name, value in vars(sharding).items() if value is usual] if sharding else ():
        assign(sharding, name, replacement)
