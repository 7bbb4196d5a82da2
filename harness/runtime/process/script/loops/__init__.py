"""How each kind of loop takes a cell's settings. A file here is loaded only once the job imports its library."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from harness.runtime.instrument.boundary import Boundary
from harness.runtime.instrument.imports import when_imported
from harness.runtime.process.rank.context import Job

# For a library's module: the file here, and its function.
_LOOPS = {
    "torch": ("process.script.loops.torch", "install"),
    "accelerate": ("process.script.loops.accelerate", "install"),
    "deepspeed": ("integrations.deepspeed.script", "install"),
    "lightning.pytorch": ("integrations.lightning", "install_trainer"),
    "pytorch_lightning": ("integrations.lightning", "install_trainer"),
    "lightning.fabric": ("integrations.lightning", "install_fabric"),
    "lightning_fabric": ("integrations.lightning", "install_fabric"),
    "transformers.trainer": ("integrations.transformers.watched", "install"),
    "paddlenlp.trainer": ("integrations.paddle.script", "install"),
}


def install(job: Job) -> None:
    """Under `harness watch` they set nothing, and only tell the watch what their library knows."""
    for module, (file, function) in _LOOPS.items():
        install_one = functools.partial(_call, job, module, file, function)
        # A cell that could not be given its settings must fail.
        when_imported(module, functools.partial(Boundary().call, install_one) if job.spec.is_watch else install_one)


def _call(job: Job, module: str, file: str, function: str) -> Any:
    if job.spec.is_watch and module in ("accelerate", "deepspeed"):  # which only take settings
        return None
    return getattr(importlib.import_module(f"{__name__.partition('.')[0]}.runtime.{file}"), function)(
        job, importlib.import_module(module)
    )
