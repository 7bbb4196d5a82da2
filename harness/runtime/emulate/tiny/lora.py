"""An adapter that was trained for the real model does not fit its stand-in, so it is built anew from its config."""

from __future__ import annotations

import sys
import types
from typing import TYPE_CHECKING, Any, Callable

from harness.runtime.emulate.tiny import configs, saves, seeding
from harness.runtime.instrument.registry import around, bound
from harness.runtime.process.rank.context import Job

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel

_HUB = ("subfolder", "revision", "cache_dir", "token")


def install_in_peft(job: Job) -> None:
    peft = sys.modules["peft"]

    def save_config(
        usual: Callable[..., object], config: PretrainedConfig, save_directory: str, **keywords: object
    ) -> None:
        usual(config, save_directory, **keywords)
        saves.mark_adapter(save_directory)

    def from_pretrained(
        usual: Callable[..., object],
        kind: type[PreTrainedModel],
        model: PreTrainedModel,
        model_id: str,
        *more: object,
        **rest: object,
    ) -> object:
        if not _is_foreign(model, model_id, rest):
            return usual(kind, model, model_id, *more, **rest)
        with seeding.seeded():
            return usual(kind, model, model_id, *more, **rest)

    def load_adapter(
        usual: Callable[..., object],
        model: PreTrainedModel,
        model_id: str,
        adapter_name: str,
        *more: object,
        **rest: object,
    ) -> object:
        if not _is_foreign(model, model_id, rest):
            return usual(model, model_id, adapter_name, *more, **rest)
        trains = more[0] if more else rest.get("is_trainable", False)
        if adapter_name not in model.peft_config:
            with seeding.seeded():
                model.add_adapter(adapter_name, _config(model_id, rest, trains))
        if not trains:
            model.eval()
        _record(job, model_id)
        return types.SimpleNamespace(missing_keys=[], unexpected_keys=[])

    around(peft.PeftConfig, "save_pretrained", save_config)
    if hasattr(peft.PeftModel, "load_adapter"):
        around(peft.PeftModel, "from_pretrained", from_pretrained)
        around(peft.PeftModel, "load_adapter", load_adapter)


def install_in_transformers(job: Job) -> None:
    def load_adapter(
        usual: Callable[..., object], model: PreTrainedModel, *arguments: object, **keywords: object
    ) -> object:
        given = bound(usual, model, *arguments, **keywords).arguments
        name, hub = given.get("peft_model_id"), {**keywords, **(given.get("adapter_kwargs") or {})}
        if name is None or not _is_foreign(model, name, hub):
            return usual(model, *arguments, **keywords)
        with seeding.seeded():
            model.add_adapter(_config(name, hub, given.get("is_trainable", False)), given.get("adapter_name"))
        _record(job, name)
        return None

    kind = sys.modules["transformers.modeling_utils"].PreTrainedModel
    if hasattr(kind, "load_adapter"):
        around(kind, "load_adapter", load_adapter)


def _is_foreign(model: PreTrainedModel, name: object, keywords: dict[str, Any]) -> bool:
    is_tiny = configs.is_shrunk(getattr(model, "config", None))
    return is_tiny and not saves.is_own_adapter(name, keywords.get("subfolder"))


def _config(name: object, keywords: dict[str, Any], trains: object) -> object:
    import peft

    config = peft.PeftConfig.from_pretrained(name, **{key: keywords[key] for key in _HUB if keywords.get(key)})
    config.inference_mode = not trains
    return config


def _record(job: Job, name: object) -> None:
    warning = f"The adapter {name} is built from its config, so a fault in loading its weights cannot show."
    job.change(f"adapter {name}", "its weights", "seeded", warning)
