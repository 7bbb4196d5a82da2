"""The tokenizer, the model and its adapter."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from peft import PeftConfig, PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

from harness.job import InputError, Job, data_only
from harness.job.torch import dtype, load_pretrained, tiny_causal_lm


def find_base(job: Job) -> str:
    config, adapter = job.config, job.config.adapter.path
    if not adapter:
        return config.model.path or str(tiny_causal_lm(job))
    try:
        named = PeftConfig.from_pretrained(adapter).base_model_name_or_path
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f'adapter.path: peft cannot load "{adapter}". {error}') from error
    if not config.model.path and (not named or (Path(named).is_absolute() and not Path(named).exists())):
        raise InputError(f'The base of the adapter "{adapter}" is not at "{named or ""}". Name it with model.path.')
    return config.model.path or named


def load_tokenizer(job: Job, base_path: str) -> Any:
    adapter = job.config.adapter.path
    path = job.config.tokenizer.path or (adapter if adapter and _has_tokenizer(adapter) else base_path)
    tokenizer = load_pretrained(job, AutoTokenizer, path)
    if tokenizer.eos_token_id is None:
        raise InputError(f'The tokenizer of "{path}" has no end-of-text token. Use that of a causal language model.')
    return tokenizer


def _has_tokenizer(path: str) -> bool:
    try:
        return bool(cached_file(path, "tokenizer_config.json"))
    except OSError:
        return False


def room_for_prompts(job: Job, base_path: str, new_tokens: int) -> int | None:
    """How long a prompt may be, so that its answer still fits in the model's positions."""
    config = load_pretrained(job, AutoConfig, base_path)
    positions = getattr(getattr(config, "text_config", None) or config, "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    if new_tokens >= positions:
        raise InputError(f"generate.max_new_tokens is {new_tokens}, but the model has {positions} positions. Lower it.")
    return positions - new_tokens


def load_model(job: Job, base_path: str, tokenizer: Any, prompts: Any) -> Any:
    model = load_pretrained(job, AutoModelForCausalLM, base_path, torch_dtype=dtype(job.config.precision.weights))
    if job.config.adapter.path:
        with data_only(job.config.model.trust_remote_code):
            model = _with_adapter(model, job.config.adapter.path, base_path, tokenizer)
    known = model.get_input_embeddings().weight.shape[0]
    if max(prompts["largest"]) >= known:
        raise InputError(
            f"The tokenizer has {len(tokenizer):,} tokens, but the model knows {known:,}. Use the model's own "
            "tokenizer, or add the adapter that was trained with this one."
        )
    return model.to(job.device).eval()


def _with_adapter(model: Any, adapter: str, base_path: str, tokenizer: Any) -> Any:
    """Left unmerged: in half precision, merging would round much of a small update away."""
    if len(tokenizer) > model.get_input_embeddings().weight.shape[0]:
        model.resize_token_embeddings(len(tokenizer))  # the adapter brings the trained rows
    try:
        return PeftModel.from_pretrained(model, adapter, torch_device="cpu")
    except (OSError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f'The adapter "{adapter}" cannot be loaded onto "{base_path}". Check model.path and tokenizer.path. {cause}'
        ) from error
