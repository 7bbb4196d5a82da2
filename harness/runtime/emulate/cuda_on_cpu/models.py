"""Loads a transformers model as a CPU can: in one place, not quantized, and with torch's own attention."""

from __future__ import annotations

import contextlib
import importlib.metadata
import sys
import traceback
from typing import TYPE_CHECKING, Any, Callable

from harness.errors import Unsupported
from harness.runtime.emulate.cuda_on_cpu.record import Record
from harness.runtime.instrument.registry import around

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel

_ATTENTION = "Attention is not {}, so a fault of that kernel, of its dtypes or of its packing cannot show."
_DEVICE_MAP = "The model is on one device, so a fault of spreading it over GPUs, or of offloading it, cannot show."
_QUANTIZED = "The weights are frozen but not quantized, so a fault of {} cannot show."
_BITS = ("load_in_4bit", "load_in_8bit")


def install(record: Record) -> None:
    def from_pretrained(
        usual: Callable[..., object], kind: type[PreTrainedModel], *arguments: object, **keywords: object
    ) -> object:
        _drop_device_map(record, keywords)
        _drop_flash_attention(record, keywords.get("config"), keywords)
        quantization = _take_quantization(keywords)
        try:
            loaded = usual(kind, *arguments, **keywords)
        except (ImportError, RuntimeError, NotImplementedError) as error:
            _explain_packed_weights(error)
            raise
        if quantization:
            record.change("quantization", quantization, None, _QUANTIZED.format(quantization))
            _freeze(loaded[0] if isinstance(loaded, tuple) else loaded, quantization)
        return loaded

    def make(
        usual: Callable[..., None],
        model: PreTrainedModel,
        config: PretrainedConfig,
        *arguments: object,
        **keywords: object,
    ) -> None:
        _drop_flash_attention(record, config, {})
        usual(model, config, *arguments, **keywords)

    def set_attention(
        usual: Callable[..., object], model: PreTrainedModel, attn_implementation: object, *more: object, **rest: object
    ) -> object:
        chosen = _plain_attention(record, attn_implementation)
        return usual(model, chosen, *more, **rest) if chosen else None

    def count(usual: Callable[..., int], model: PreTrainedModel, *arguments: object, **keywords: object) -> int:
        """For a 4-bit model it would import bitsandbytes, to count weights that are packed."""
        flag = {key: vars(model).pop(key) for key in ["is_loaded_in_4bit"] if key in vars(model)}
        try:
            return usual(model, *arguments, **keywords)
        finally:
            vars(model).update(flag)

    kind = sys.modules["transformers.modeling_utils"].PreTrainedModel
    around(kind, "num_parameters", count)
    around(kind, "from_pretrained", from_pretrained)
    around(kind, "__init__", make)
    if hasattr(kind, "set_attn_implementation"):
        around(kind, "set_attn_implementation", set_attention)


def install_in_auto_classes(record: Record) -> None:
    """Most releases of transformers 4 look for flash attention before they call the model's constructor."""

    def from_config(
        usual: Callable[..., object], kind: type[PreTrainedModel], config: PretrainedConfig, **keywords: object
    ) -> object:
        _drop_flash_attention(record, config, keywords)
        return usual(kind, config, **keywords)

    for name, kind in vars(sys.modules["transformers.models.auto.modeling_auto"]).items():
        if name.startswith("AutoModel"):
            around(kind, "from_config", from_config)


def need_no_bitsandbytes(_: Record) -> None:
    """In transformers 4, the last check of a BitsAndBytesConfig is that package's version."""

    def post_init(usual: Callable[..., None], config: PretrainedConfig) -> None:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            usual(config)

    around(sys.modules["transformers.utils.quantization_config"].BitsAndBytesConfig, "post_init", post_init)


def _drop_device_map(record: Record, keywords: dict[str, Any]) -> None:
    given = keywords.get("device_map")
    places = given.values() if isinstance(given, dict) else [given]
    if given is not None and any(str(place) not in ("cpu", "meta") for place in places):
        record.change("device_map", str(given), None, _DEVICE_MAP)
        for key in ("device_map", "max_memory"):
            keywords.pop(key, None)


def _drop_flash_attention(record: Record, config: PretrainedConfig, keywords: dict[str, Any]) -> None:
    from harness.runtime.integrations.transformers.private import choose_attention

    if keywords.pop("use_flash_attention_2", False):
        _plain_attention(record, "flash_attention_2")
    if keywords.get("attn_implementation"):
        keywords["attn_implementation"] = _plain_attention(record, keywords["attn_implementation"])
        if keywords["attn_implementation"] is None:
            del keywords["attn_implementation"]
    choose_attention(config, lambda asked: _plain_attention(record, asked))


def _plain_attention(record: Record, asked: object) -> object:
    """None lets the model choose: sdpa where it has that, and else eager."""
    if isinstance(asked, dict):
        return {part: _plain_attention(record, each) for part, each in asked.items()}
    if isinstance(asked, str) and ("flash" in asked or asked == "flex_attention"):  # which has no backward on a CPU
        record.change("attn_implementation", asked, "sdpa or eager", _ATTENTION.format(asked))
        return None
    return asked


def _take_quantization(keywords: dict[str, Any]) -> str | None:
    """Takes out the request to quantize while loading. Returns its name."""
    config = keywords.get("quantization_config")
    given = dict(config if isinstance(config, dict) else config.to_dict() if config else {})
    if given.get("dequantize"):  # which is how a CPU reads packed weights
        return None
    keywords.pop("quantization_config", None)
    given.update({key: keywords.pop(key) for key in list(keywords) if key in _BITS or key.startswith("bnb_4bit_")})
    method = given.get("quant_method")
    method = getattr(method, "value", method)
    return next((key for key in _BITS if given.get(key)), None if method == "bitsandbytes" else method)


def _freeze(model: PreTrainedModel, quantization: str) -> None:
    import torch

    head = model.get_output_embeddings()
    for layer in model.base_model.modules():
        if isinstance(layer, torch.nn.Linear) and layer is not head:
            layer.weight.requires_grad_(False)
    if quantization in _BITS:  # peft and TRL prepare a model by this
        setattr(model, quantization.replace("load", "is_loaded"), True)


def _explain_packed_weights(error: Exception) -> None:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(name.startswith("transformers.quantizers.") for name in modules):
        raise Unsupported(
            f"The checkpoint is quantized, and cannot be read here: {str(error).strip().rstrip('.')}. "
            "script.tiny=true does without its weights."
        ) from error
