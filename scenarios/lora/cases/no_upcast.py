"""Leaves each trainable weight in the dtype that peft gave it, as a script does that never thinks of it."""

from __future__ import annotations

from typing import Any


def apply(script: Any) -> None:
    script.cast_trainable = lambda model, name: None
