"""Corrects `float_padding`, which it follows: the zeros take the dtype of the embeddings."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    script.padding_dtype = lambda embeddings: embeddings.dtype
