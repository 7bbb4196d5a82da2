"""An `Accelerator` takes a cell's settings, as it would from `accelerate launch`. A Trainer's gets them from that."""

from __future__ import annotations

import copy
import os
from typing import Any, Callable

from harness.protocol import events
from harness.runtime import engines
from harness.runtime.instrument.registry import around, bound
from harness.runtime.integrations import accelerate as adapter
from harness.runtime.integrations.deepspeed import zero
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.torch import group, support
from harness.runtime.process.script.loops.callers import is_called_by


def install(job: Job, accelerate: Any) -> None:
    if job.spec.is_watch:
        return
    engine, autocast = engines.named(job.spec.parallel.engine), job.spec.precision.autocast
    precision = "no" if autocast == "none" else autocast

    def make_state(usual: Callable[..., Any], state: Any, cpu: bool = False, **keywords: Any) -> None:
        usual(state, cpu or job.device == "cpu", **keywords)  # or it would take every rank for the first

    def make(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        if is_called_by("transformers", "trl"):
            return usual(*arguments, **keywords)
        call = bound(usual, *arguments, **keywords)
        given, accelerator = call.arguments, arguments[0]
        own = str(given.get("mixed_precision") or os.environ.get("ACCELERATE_MIXED_PRECISION", "no"))
        if own != precision:
            warning = f"The script's {own} is turned off, so a fault that needs it cannot show."
            job.change("mixed_precision", own, precision, warning if own != "no" else None)
        given["mixed_precision"] = precision
        if engine.has_process_group and job.ranks > 1:
            group.start(job)
        support.prepare_training(job, None)
        given["deepspeed_plugin"] = _deepspeed_plugin(job, accelerate, given.get("deepspeed_plugin"))
        is_deepspeed = engine.zero_stage is not None
        if is_deepspeed and job.device == "cpu" and given.pop("cpu", False):  # with which it ignores DeepSpeed
            job.change("cpu", True, False)
        fsdp = given.pop("fsdp_plugin", None)
        if engine.name == engines.FSDP:
            fsdp = fsdp or accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
            given.update({} if job.device == "cpu" else {"fsdp_plugin": fsdp})
        elif fsdp:
            job.change("fsdp_plugin", "its own", None, "The script's FSDP is set aside. parallel=fsdp tests it.")
        usual(*call.args, **call.kwargs)
        if job.device == "cpu" and engine.name == engines.FSDP:
            adapter.start_fsdp_on_cpu(accelerator, fsdp)
        if job.device == "cpu" and is_deepspeed:
            adapter.start_deepspeed_on_cpu(accelerator, given["deepspeed_plugin"])
        elif job.device == "cpu" and precision == "fp16":
            adapter.enable_fp16_on_cpu(accelerator)
        return None

    around(accelerate.PartialState, "__init__", make_state)
    around(accelerate.Accelerator, "__init__", make)


def _deepspeed_plugin(job: Job, accelerate: Any, own: Any) -> Any:
    stage = getattr(own, "zero_stage", None)
    if own and stage == engines.named(job.spec.parallel.engine).zero_stage and not job.config.deepspeed.config:
        return own
    if own:
        job.change("deepspeed_plugin", f"stage {stage}", job.spec.deepspeed, zero.set_aside(stage))
    elif job.spec.deepspeed:
        job.change("deepspeed_plugin", None, job.spec.deepspeed)
    if not job.spec.deepspeed:
        return None
    config = copy.deepcopy(job.spec.deepspeed)
    zero.fill_sizes(config, None)
    job.events.emit(events.OwnUpdate("DeepSpeed clips its gradients in the script's place"))
    return accelerate.DeepSpeedPlugin(hf_ds_config=config)
