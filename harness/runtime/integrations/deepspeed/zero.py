"""Whose DeepSpeed config a script's cell gets: the script's own wherever it fits."""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.runtime import engines

if TYPE_CHECKING:
    from transformers import TrainingArguments

    from harness.runtime.process.rank.context import Job

BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
SIZES = {
    "reduce_bucket_size": 2**20,
    "stage3_prefetch_bucket_size": 2**20,
    "stage3_param_persistence_threshold": 2**13,
}


STAGE_0 = {"zero_optimization": {"stage": 0}, "train_micro_batch_size_per_gpu": "auto"}


def file_of(job: Job) -> Path:
    """For the placeholder `{deepspeed}`."""
    return job.out / "deepspeed.json"


def set_aside(stage: object) -> str:
    remedy = f" parallel=zero{stage} tests it." if stage in (1, 2, 3) else ""
    return f"The script's DeepSpeed config is set aside, so a fault in it cannot show.{remedy}"


def without_autos(config: dict[str, Any]) -> dict[str, Any]:
    """For a loop that has no Trainer to fill them in."""
    fill_sizes(config, None)
    kept = {key: value for key, value in config.items() if value != "auto"}
    return kept if kept.keys() & set(BATCH_KEYS[:2]) else {**kept, BATCH_KEYS[1]: 1}


def without_compiled_ops(job: Job, config: dict[str, Any]) -> None:
    """On a CPU, DeepSpeed would spend minutes compiling its own Adam, and has nowhere to offload to."""
    optimizer = config.get("optimizer")
    if isinstance(optimizer, dict) and str(optimizer.get("type")).lower() in ("adam", "adamw"):
        job.change("deepspeed.optimizer.params.torch_adam", optimizer.get("params", {}).get("torch_adam"), True)
        optimizer["params"] = {**optimizer.get("params", {}), "torch_adam": True}
    for key in ("offload_optimizer", "offload_param", "cpu_offload"):
        value = config.get("zero_optimization", {}).get(key)
        if value is True or (isinstance(value, dict) and value.get("device") in ("cpu", "nvme")):
            warning = "DeepSpeed offloads nothing on a CPU, so a fault of offloading cannot show."
            job.change(f"deepspeed.zero_optimization.{key}", config["zero_optimization"].pop(key), None, warning)


def chosen(job: Job, arguments: TrainingArguments, cells: dict[str, Any] | None) -> str | dict[str, Any] | None:
    """`cells` is the config that the cell has by itself. One that cannot be read is left for the library to refuse."""
    own = arguments.deepspeed
    if not own or str(own) == str(file_of(job)):
        if cells:
            job.change("deepspeed", None, cells)
        return cells
    contents = read(own)
    stage = (
        contents and isinstance(contents.get("zero_optimization"), dict) and contents["zero_optimization"].get("stage")
    )
    wanted = engines.named(job.spec.parallel.engine).zero_stage
    if cells and not job.config.deepspeed.config:
        if contents is None or (stage and stage not in (1, 2, 3)):
            return own
        if stage == wanted:
            return _fitted(job, arguments, contents)
    job.change("deepspeed", own, cells, set_aside(None if job.config.deepspeed.config else stage))
    return cells


def fill_sizes(config: dict[str, Any], model: object) -> None:
    """Trainer sizes the buckets of the harness's config by `hidden_size`, which a plain module does not have."""
    settings = getattr(model, "config", None)
    holders = (settings, getattr(settings, "text_config", None))
    if not any(hasattr(holder, name) for holder in holders for name in ("hidden_size", "hidden_sizes")):
        zero = config["zero_optimization"]
        zero.update({key: size for key, size in SIZES.items() if zero.get(key) == "auto"})


def read(given: str | Path | dict[str, Any] | None) -> dict[str, Any] | None:
    try:
        contents = copy.deepcopy(given) if isinstance(given, dict) else json.loads(Path(given or "").read_text("utf-8"))
    except (OSError, ValueError, TypeError):
        return None
    return contents if isinstance(contents, dict) else None


def _fitted(job: Job, arguments: TrainingArguments, config: dict[str, Any]) -> dict[str, Any]:
    """What agrees with the script's arguments follows them into the cell. What contradicts them stays, and fails."""
    micro, accumulation = arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps
    whole = config.get("train_batch_size")
    agreeing = (whole if isinstance(whole, int) and whole % (micro * accumulation) == 0 else None, micro, accumulation)
    for key, value in zip(BATCH_KEYS, agreeing):
        if value is not None and config.get(key) == value:
            job.change(f"deepspeed.{key}", value, "auto")
            config[key] = "auto"
    for half in ("fp16", "bf16"):
        section, asked = config.get(half, {}), job.config.precision.autocast == half
        own = section.get("enabled", False) if isinstance(section, dict) else "auto"
        if own != asked and (own == getattr(arguments, half) or "enabled" not in section) and own != "auto":
            job.change(f"deepspeed.{half}.enabled", section.get("enabled"), asked)
            config[half] = {**section, "enabled": asked}
    lay_over(job, config, job.spec.config["deepspeed"]["options"])
    if job.device == "cpu":
        without_compiled_ops(job, config)
    return config


def lay_over(job: Job, config: dict[str, Any], options: dict[str, Any], name: str = "deepspeed") -> None:
    for key, value in options.items():
        if isinstance(value, dict):
            lay_over(job, config.setdefault(key, {}), value, f"{name}.{key}")
        else:
            job.change(f"{name}.{key}", config.get(key), value)
            config[key] = value
