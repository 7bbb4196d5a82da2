"""Tells what a job has saved itself, which loads for real. The marks are in the folder, for other ranks and runs."""

from __future__ import annotations

import json
from pathlib import Path

MARK = "harness_tiny"  # a key of each config that a job writes: whether that config was shrunk
_ADAPTER_MARK = "harness_tiny.txt"  # peft refuses, or warns of, a key that it does not know


def is_own_model(name: object, subfolder: str | None = None) -> bool:
    path = Path(str(name), subfolder or "")
    try:
        file = path if path.is_file() else path / "config.json"
        mark = json.loads(file.read_bytes())[MARK]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    # A script may write a full-sized config by itself, to stand for a model that it does not have.
    return bool(mark) or any(each.name.startswith(("model", "pytorch_model")) for each in _weights(file.parent))


def _weights(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if each.suffix in (".safetensors", ".bin")]


def mark_adapter(folder: str) -> None:
    Path(folder, _ADAPTER_MARK).write_text("This adapter was saved under script.tiny=true.\n")


def is_own_adapter(name: object, subfolder: str | None = None) -> bool:
    return Path(str(name), subfolder or "", _ADAPTER_MARK).is_file()
