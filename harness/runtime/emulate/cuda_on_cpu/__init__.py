"""`script.cuda_on_cpu`: what a script asks of a GPU is done by the CPU. Libraries go on seeing no GPU.

Single functions are wrapped. A `TorchFunctionMode` would slow every operator, and turn off torch's fast paths.
"""

from __future__ import annotations

import functools

from harness.runtime.emulate.cuda_on_cpu import amp, distributed, kernels, models, placement, presence, runtime, trainer
from harness.runtime.emulate.cuda_on_cpu.record import Record
from harness.runtime.instrument.imports import when_imported
from harness.runtime.process.rank.context import Job

_HOOKS = (
    ("torch", placement.install),
    ("torch", presence.install),
    ("torch", runtime.install),
    ("torch", amp.install),
    ("torch", kernels.install),
    ("torch", distributed.install),
    ("torch.nn.attention", kernels.allow_plain_attention),
    ("torch.distributed.device_mesh", distributed.install_in_meshes),
    ("torch.distributed.fsdp", distributed.install_in_fsdp),
    ("transformers.modeling_utils", models.install),
    ("transformers.models.auto.modeling_auto", models.install_in_auto_classes),
    ("transformers.utils.quantization_config", models.need_no_bitsandbytes),
    ("transformers.training_args", trainer.install_in_arguments),
    ("transformers.trainer", trainer.install),
)


def install(job: Job) -> None:
    if job.device != "cpu":
        return
    record = Record(job)
    when_imported("torch", lambda: distributed.use_gloo(record))
    if job.config.get("script", {}).get("cuda_on_cpu") is not False:
        for module, hook in _HOOKS:
            when_imported(module, functools.partial(hook, record))
