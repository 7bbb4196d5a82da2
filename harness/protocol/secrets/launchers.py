"""Paddle's launcher writes all its variables to its logs, so the secret ones go around it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping

from harness.protocol.secrets.names import is_secret
from harness.protocol.secrets.redactor import hidden

_KEPT_BACK = "HARNESS_KEPT_BACK"


def kept_back(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables for a launcher."""
    secret = [
        name
        for name, text in variables.items()
        if is_secret(name, text, is_variable=True) or hidden(text, is_ours=True) != text
    ]
    harmless = {name: value for name, value in variables.items() if name not in secret}
    return {**harmless, _KEPT_BACK: " ".join([str(os.getpid()), *secret])}


def take_back() -> None:
    """Under a launcher, get what was kept back from the process that started it."""
    pid, *names = os.environ.pop(_KEPT_BACK, "").split(" ")
    for entry in os.fsdecode(Path("/proc", pid, "environ").read_bytes()).split("\0") if names else ():
        name, _, value = entry.partition("=")
        if name in names:
            os.environ[name] = value
