"""A cell's DeepSpeed config: the user's own file, or ours."""

import json
from typing import Any

from harness.controller.config.compose import Config, assign, leaves
from harness.errors import InputError
from harness.readers.settings import read_json_config
from harness.runtime import engines

_GATHER = "stage3_gather_16bit_weights_on_model_save"


def read(path: str) -> Config:
    try:
        contents = read_json_config(path)
    except InputError as error:
        raise InputError(f"deepspeed.config: {error}") from None
    if not isinstance(contents, dict):
        raise InputError(f"deepspeed.config: {path} must hold one JSON object.")
    return contents


def implied_engine(path: str) -> str:
    stage = dict(leaves(read(path))).get("zero_optimization.stage", 0)
    names = [name for name, engine in engines.every().items() if type(stage) is int and engine.zero_stage == stage]
    if not names:
        raise InputError(
            f"deepspeed.config: {path} needs a zero_optimization.stage of 0, 1, 2 or 3, and has {stage!r}."
        )
    return names[0]


def settings(config: Config, ranks: int, micro_batch_size: int | None) -> Config | None:
    """What Trainer is given. It fills in each "auto"."""
    stage, path = engines.named(config["parallel"]["engine"]).zero_stage, config["deepspeed"]["config"]
    if stage is None:
        return None
    chosen = _with_todays_names(read(path)) if path else _ours(stage)
    for key, value in leaves(config["deepspeed"]["options"]):
        assign(chosen, key, value)
    for section in ("fp16", "bf16", "zero_optimization"):
        if not isinstance(chosen.get(section, {}), dict):
            raise InputError(
                f'In the DeepSpeed config, "{section}" must be an object, not {json.dumps(chosen[section])}.'
            )
    # A key that the file leaves out would otherwise get DeepSpeed's default, whatever the cell asks for.
    for key in ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"):
        chosen.setdefault(key, "auto")
    for section in ("fp16", "bf16"):
        chosen.setdefault(section, {}).setdefault("enabled", "auto")
    chosen.setdefault("zero_optimization", {}).setdefault("stage", 0)
    _refuse_contradictions(chosen, config, ranks, micro_batch_size)
    return chosen


def _with_todays_names(contents: Config) -> Config:
    """DeepSpeed still takes the old ones, but not beside the new, which we may add."""
    for section, old, new in (
        (contents, "bfloat16", "bf16"),
        (contents.get("zero_optimization"), _GATHER.replace("16bit", "fp16"), _GATHER),
    ):
        if isinstance(section, dict) and old in section and new not in section:
            section[new] = section.pop(old)
    return contents


def _ours(stage: int) -> Config:
    # "auto" sizes the buckets by the model. DeepSpeed's own default is 2 GB a bucket, however small that is.
    sizes = ["reduce_bucket_size"]
    if stage == 3:
        sizes += ["stage3_prefetch_bucket_size", "stage3_param_persistence_threshold"]
    zero = {"stage": stage, **dict.fromkeys(sizes, "auto")}
    if stage == 3:
        zero[_GATHER] = True  # or no model is saved
    return {"zero_optimization": zero, "gradient_clipping": "auto"}


def _refuse_contradictions(chosen: Config, config: Config, ranks: int, micro_batch_size: int | None) -> None:
    autocast, batch_size = config["precision"]["autocast"], config["train"]["batch_size"]
    ours: dict[str, tuple[Any, str]] = {
        "fp16.enabled": (autocast == "fp16", "precision"),
        "bf16.enabled": (autocast == "bf16", "precision"),
        "optimizer.params.lr": (config["trainer"].get("learning_rate", config["train"]["lr"]), "train.lr"),
    }
    if micro_batch_size:
        ours["train_batch_size"] = (batch_size, "train.batch_size")
        ours["train_micro_batch_size_per_gpu"] = (micro_batch_size, "train.micro_batch_size")
        ours["gradient_accumulation_steps"] = (batch_size // ranks // micro_batch_size, "train.micro_batch_size")
    for key, theirs in leaves(chosen):
        if key in ours and theirs not in ("auto", ours[key][0]):
            raise InputError(
                f"The DeepSpeed config sets {key} to {json.dumps(theirs)}, but this run needs "
                f'{json.dumps(ours[key][0])}. Make it "auto", or change {ours[key][1]}.'
            )
