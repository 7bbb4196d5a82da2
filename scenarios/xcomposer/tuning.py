"""What trains: the whole decoder or LoRA on it, and the vision tower and the projector unless they are fixed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import peft
from checkpoint import VISION, Checkpoint
from transformers import set_seed

from harness.job import Job, Unsupported
from harness.job.torch import dtype

LORA_TARGETS = ["attention.wqkv", "attention.wo", "feed_forward.w1", "feed_forward.w2", "feed_forward.w3"]
# Not the tower's post_layernorm: nothing applies it, and DDP would wait for its gradient.
VISION_PARTS = [f"{VISION}.{part}" for part in ("embeddings", "pre_layrnorm", "encoder")]


def choose_trainable(job: Job, model: Any) -> Any:
    config = job.config
    trained_whole = ([] if config.fix_vit else VISION_PARTS) + ([] if config.fix_sampler else ["vision_proj"])
    model.requires_grad_(False)
    if not config.use_lora:
        for name in [*trained_whole, "model", "output"]:
            model.get_submodule(name).requires_grad_(True)
        return model

    set_seed(config.seed)
    adapters = peft.LoraConfig(
        r=config.lora.rank,
        lora_alpha=config.lora.alpha,
        lora_dropout=config.lora.dropout,
        target_modules=LORA_TARGETS,
        modules_to_save=trained_whole or None,
    )
    model = peft.get_peft_model(model, adapters)
    if not any("Plora_A" in name for name, _ in model.named_modules()):
        raise Unsupported(f"peft {peft.__version__} replaces the layers that it adapts, and loses their Partial LoRA.")
    return model


def save_merged(job: Job, checkpoint: Checkpoint, adapter: Path) -> None:
    """From the saved adapter and a fresh base, which works the same under every engine."""
    base = checkpoint.load_model(dtype(job.config.precision.weights))
    merged = peft.PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()
    merged.save_pretrained(job.out / "merged")
    checkpoint.complete(job.out / "merged")
