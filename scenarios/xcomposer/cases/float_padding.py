"""Pads a batch's embeddings with `torch.zeros`, which are float32, and so promotes the whole batch."""

from __future__ import annotations

from typing import Any

import torch
from data import PADDING
from model import XComposer


def apply(script: Any) -> None:
    script.padding_dtype = lambda embeddings: torch.float32
    embed = XComposer.embed

    def embed_and_pad(model: Any, input_ids: Any, pixel_values: Any) -> Any:
        rows = []
        for ids, row in zip(input_ids, embed(model, input_ids, pixel_values)):
            missing = int((ids == PADDING).sum())
            if missing:
                padding = torch.zeros(missing, row.shape[1], dtype=script.padding_dtype(row), device=row.device)
                row = torch.cat([row[:-missing], padding])
            rows.append(row)
        return torch.stack(rows)

    XComposer.embed = embed_and_pad  # type: ignore[method-assign, assignment]
