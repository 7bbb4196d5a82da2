"""Refuses bad data and settings before a stack is built or a model is loaded."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from conversations import read_sources

from harness.job import InputError


def check(config: Any) -> None:
    for key, value in (("img_size", config.img_size), ("model.vision_heads", config.model.vision_heads)):
        if value is not None and type(value) is not int:
            raise InputError(f'{key} takes a whole number, not "{value}".')
    if config.merge and not config.use_lora:
        raise InputError("merge=true needs use_lora=true. Without LoRA, model/ is already the whole model.")
    if not config.data.train:
        raise InputError("data.train is not set. Name a JSON list of conversations, or a data.txt that lists some.")
    for path in filter(None, (config.data.train, config.data.eval)):
        read_sources(Path(path), config.data)
