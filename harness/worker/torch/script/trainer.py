"""The Trainer that a script gets from transformers: the harness's own, with transformers' signature."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
import transformers

from harness.worker import checkpoints
from harness.worker.confine.enter import point
from harness.worker.context import Job
from harness.worker.torch import precision
from harness.worker.torch import trainer as harness
from harness.worker.torch.script import adapter
from harness.worker.torch.script.loop import OwnLoop
from harness.worker.torch.script.preview import show_first_batch
from harness.worker.torch.script.settings import Settings
from harness.worker.torch.session import wait_for_ranks


def install(job: Job, settings: Settings, loop: OwnLoop) -> None:
    theirs = transformers.Trainer
    names = list(inspect.signature(theirs.__init__).parameters)[1:]

    class Trainer(harness.Trainer):
        def __init__(self, *positional: Any, **keywords: Any) -> None:
            given = dict(zip(names, positional), **keywords)
            if given.get("args") is None:
                given["args"] = transformers.TrainingArguments(output_dir="tmp_trainer")
            settings.settle(given["args"])
            if given.get("model") is not None:
                _widen(job, settings, given["model"])
            super().__init__(job, **given)
            loop.has_trainer = True

        def call_model_init(self, *arguments: Any, **keywords: Any) -> Any:
            return _widen(job, settings, super().call_model_init(*arguments, **keywords))

        def train(self, *arguments: Any, **keywords: Any) -> Any:
            loop.stand_down()
            if job.order.entry == "preview":
                show_first_batch(job, self)
                raise SystemExit(0)
            if job.is_main:
                point(checkpoints.folder(job), self.args.output_dir)
            wait_for_ranks()
            return super().train(*arguments, **keywords)

    functools.update_wrapper(Trainer.__init__, theirs.__init__)  # scripts read its signature, to suit several releases
    Trainer.__module__, Trainer.__qualname__ = theirs.__module__, theirs.__qualname__
    adapter.put_under_every_trainer(Trainer)


def _widen(job: Job, settings: Settings, model: Any) -> Any:
    """Weights in a half precision that is not the cell's would defeat it. float32 holds them exactly."""
    foreign = {torch.float16, torch.bfloat16} - {precision.dtype(job.config.precision.dtype)}
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.dtype in foreign:
            loaded = str(tensor.dtype).replace("torch.", "")
            settings.note(f"The script's {loaded} weights become float32, for precision={job.config.precision.dtype}.")
            tensor.data = tensor.data.float()
    return model
