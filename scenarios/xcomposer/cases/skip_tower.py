"""Calls the vision tower only for a batch that has an image, as most vision-language models do."""

from __future__ import annotations

from typing import Any

from model import IMAGE, XComposer


def apply(script: Any) -> None:
    embed = XComposer.embed

    def embed_images_if_any(model: Any, input_ids: Any, pixel_values: Any) -> Any:
        return embed(model, input_ids, pixel_values if (input_ids == IMAGE).any() else None)

    XComposer.embed = embed_images_if_any  # type: ignore[method-assign, assignment]
