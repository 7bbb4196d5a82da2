"""Deployment code written for Paddle 2, which opens the exported program as model.pdmodel."""

from __future__ import annotations

from typing import Any

import export


def apply(script: Any) -> None:
    export.PROGRAM = "model.pdmodel"
