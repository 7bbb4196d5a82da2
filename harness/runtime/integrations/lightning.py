"""Lightning's Trainer and Fabric take a cell's settings as arguments. Each comes in two packages."""

from __future__ import annotations

import importlib
from typing import Any, Callable

import torch

from harness.errors import Unsupported
from harness.runtime import engines
from harness.runtime.emulate.step_limit import step_limit_of
from harness.runtime.instrument.boundary import Follower
from harness.runtime.instrument.registry import around, bound
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.monitor import monitor_of
from harness.runtime.process.rank.torch import support
from harness.runtime.process.rank.torch.watching import watching_of
from harness.runtime.process.script.launch import ask_for_ranks
from harness.runtime.watch.mentions import may_call

_PRECISIONS = {"none": "32-true", "fp16": "16-mixed", "bf16": "bf16-mixed"}


def install_fabric(job: Job, package: Any) -> None:
    def make(usual: Callable[..., Any], fabric: Any, *given: Any, **named: Any) -> None:
        _make(job, package, usual, (fabric, *given), named)
        # A script that names no devices and never launches is written for `fabric run`, which does both.
        if job.spec.ranks > 1 and named.get("devices", 1) in (1, "auto") and not may_call("launch"):
            job.change("launcher", "python", "fabric run")
            fabric.launch()

    if not job.spec.is_watch:
        around(package.Fabric, "__init__", make)


def install_trainer(job: Job, package: Any) -> None:
    def at_batch(strategy: Any, batch: Any, *_: Any, **__: Any) -> Follower:
        """Lightning calls the module's `training_step`, which no hook of torch's sees."""
        watching_of(job).watcher.model_called(strategy.lightning_module, (batch,), {})
        yield

    class Stop(package.Callback):
        def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
            if step_limit_of(job).is_reached():
                trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = 0, 0
                trainer.should_stop = True

    def fit(trainer: Any, *_: Any, **__: Any) -> Follower:
        if step_limit_of(job).steps and not any(isinstance(each, Stop) for each in trainer.callbacks):
            trainer.callbacks.insert(0, Stop())
        yield from monitor_of(job).noting_errors()

    Stop.__qualname__, Stop.__module__ = "Stop", __name__  # where a strategy that spawns its ranks looks for it
    globals()["Stop"] = Stop
    behind = watching_of(job).watcher.boundary
    behind.follow(package.strategies.Strategy, "on_train_batch_start", at_batch)
    behind.follow(package.Trainer, "fit", fit)
    if not job.spec.is_watch:
        around(package.Trainer, "__init__", lambda usual, *given, **named: _make(job, package, usual, given, named))


def _make(job: Job, package: Any, usual: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> None:
    engine, autocast = engines.named(job.spec.parallel.engine), job.spec.precision.autocast
    if engine.copies_model or (job.device == "cpu" and engine.name not in (engines.SINGLE, engines.DDP)):
        raise Unsupported(f"Lightning has no {engine.name} strategy for a {job.device}.", is_not_taken=True)
    support.prepare_training(job, None)
    given = dict(bound(usual, *arguments, **keywords).arguments)
    devices = len(given["devices"]) if isinstance(given.get("devices"), (list, tuple)) else given.get("devices")
    ask_for_ranks(job.spec, int(devices) * given.get("num_nodes", 1) if devices and str(devices).isdecimal() else None)
    settings = {
        "accelerator": job.device,
        "devices": job.spec.ranks // job.spec.nodes,
        "num_nodes": job.spec.nodes,
        "strategy": _strategy(job, given.get("strategy")),
        "precision": _PRECISIONS[autocast],
        **({"sync_batchnorm": False} if job.device == "cpu" and given.get("sync_batchnorm") else {}),
    }
    for key, value in settings.items():
        old = given.get(key)
        if old is not value and str(old) != str(value):
            is_dropped = key in ("precision", "strategy") and str(old) not in ("None", "auto", "32", "32-true")
            warning = f"The script's {key} is replaced, so a fault that needs it cannot show." if is_dropped else None
            job.change(
                key, old if isinstance(old, (str, int, list, type(None))) else type(old).__name__, value, warning
            )
    if job.device == "cpu" and autocast == "fp16":  # Lightning would take bf16 in its place
        plugins = importlib.import_module(f"{package.__name__}.plugins")
        others = given.get("plugins") or []
        half = plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
        settings.update(precision=None, plugins=[half, *(others if isinstance(others, list) else [others])])
    usual(*arguments[:1], **{key: value for key, value in {**given, **settings}.items() if key != "self"})


def _strategy(job: Job, own: Any) -> Any:
    """The script's own stays in the cell of its kind, with its options."""
    engine = engines.named(job.spec.parallel.engine)
    name = (own if isinstance(own, str) else type(own).__name__).lower()
    if engine.zero_stage == 0:
        raise Unsupported("Lightning has no strategy for ZeRO stage 0. parallel=ddp shards as little.")
    if engine.zero_stage:
        return f"deepspeed_stage_{engine.zero_stage}"
    if engine.name == engines.SINGLE:
        return "auto"
    starts_own_ranks = any(word in name for word in ("spawn", "fork", "notebook"))
    return own if name.startswith(engine.name) and not starts_own_ranks else engine.name
