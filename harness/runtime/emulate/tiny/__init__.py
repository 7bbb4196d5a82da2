"""`script.tiny`: each pretrained model keeps its class and config, but is a few narrow layers deep, and seeded.

A config shrinks as it is read, so that the script sees the sizes that its model will have.
"""

from __future__ import annotations

from harness.runtime.emulate.tiny import configs, loading, lora
from harness.runtime.instrument.imports import when_imported
from harness.runtime.process.rank.context import Job


def install(job: Job) -> None:
    if job.config.get("script", {}).get("tiny"):
        when_imported("transformers.configuration_utils", lambda: configs.install(job))
        when_imported("transformers.modeling_utils", lambda: loading.install(job))
        when_imported("transformers.modeling_utils", lambda: lora.install_in_transformers(job))
        when_imported("peft", lambda: lora.install_in_peft(job))
