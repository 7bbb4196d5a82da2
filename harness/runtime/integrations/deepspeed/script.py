"""`deepspeed.initialize` takes a cell's ZeRO stage and precision in its config. `single` and `ddp` are stage 0."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

import torch

from harness.protocol import events
from harness.protocol.settings import DTYPES
from harness.runtime import engines
from harness.runtime.instrument.registry import around, bound
from harness.runtime.integrations.deepspeed import zero
from harness.runtime.integrations.deepspeed.private import allow_on_cpu
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.options import turned_off
from harness.runtime.process.rank.torch import support
from harness.runtime.watch.lines import is_called_by

_HALVES = ("fp16", "bf16")


def configure(job: Job, deepspeed: ModuleType) -> None:
    if job.device == "cpu":
        allow_on_cpu()

    def initialize(usual: Callable[..., tuple[torch.nn.Module, ...]], *arguments: object, **keywords: object) -> object:
        call = bound(usual, *arguments, **keywords)
        given = call.arguments
        named = getattr(given.get("args"), "deepspeed_config", None)
        own = given.get("config") or given.get("config_params")
        config = zero.read(own or named)
        # A config that cannot be read, or that is given twice, is DeepSpeed's to refuse.
        if config is None or (own and named) or is_called_by("accelerate", "lightning", "pytorch_lightning"):
            return usual(*arguments, **keywords)
        if str(own or named) == str(zero.file_of(job)):
            config = zero.without_autos(config)
        half = _fit(job, config)
        if named:
            given["args"].deepspeed_config = None
        given.update(config=config, config_params=None)
        if job.device == "cpu":
            deepspeed.init_distributed("gloo")
        support.prepare_training(job, config)
        returned = usual(*call.args, **call.kwargs)
        if named:
            given["args"].deepspeed_config = named
        states = getattr(getattr(returned[0], "basic_optimizer", None), "state", {}).values()
        if any(state.get("step", 0) for state in states):  # as in 16 bits with no ZeRO
            job.events.emit(events.OwnUpdate("DeepSpeed begins with an empty step, which its optimizer counts"))
        if half:
            _cast_inputs(job, returned[0], half)
        return returned

    around(deepspeed, "initialize", initialize)


def _fit(job: Job, config: dict[str, Any]) -> str | None:
    """Returns the half precision that is on now, and was not."""
    engine, autocast = engines.named(job.spec.parallel.engine), job.spec.precision.autocast
    section = config.setdefault("zero_optimization", {})
    stage, wanted = section.get("stage", 0), engine.zero_stage or 0
    if stage != wanted:
        warning = f"The script's ZeRO stage {stage} is replaced. parallel=zero{stage} tests it." if stage else None
        job.change("deepspeed.zero_optimization.stage", stage, wanted, warning)
        config["zero_optimization"] = {"stage": wanted, **zero.SIZES}
        config.setdefault("zero_allow_untested_optimizer", True)
    was_on = [half for half in _HALVES if config.get(half, {}).get("enabled") is True]
    for half in _HALVES:
        if (half in was_on) != (half == autocast):
            warning = turned_off(half) if half in was_on else None
            job.change(f"deepspeed.{half}.enabled", half in was_on, half == autocast, warning)
            config[half] = {**config.get(half, {}), "enabled": half == autocast}
    zero.lay_over(job, config, job.spec.config["deepspeed"]["options"])
    if job.device == "cpu":
        zero.without_compiled_ops(job, config)
    return autocast if autocast in _HALVES and autocast not in was_on else None


def _cast_inputs(job: Job, engine: torch.nn.Module, half: str) -> None:
    """DeepSpeed casts the weights alone. A script for another precision has no reason to do the rest."""

    def cast(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(cast, value))
        if type(value) is dict:
            return {key: cast(each) for key, each in value.items()}
        if not (isinstance(value, torch.Tensor) and value.dtype == torch.float32):
            return value
        job.change("inputs", "float32", DTYPES[half], f"The model's inputs are cast to {half}, as its weights are.")
        return value.to(getattr(torch, DTYPES[half]))

    around(engine, "forward", lambda usual, *given, **named: usual(*cast(given), **cast(named)))
