"""Where a config would hold a secret, it holds a placeholder, which names the variable with the real value."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from typing import Any

from harness.errors import InputError
from harness.protocol import command
from harness.protocol.secrets.names import PREFIX

PLACEHOLDER = re.compile(rf"<({PREFIX}\w+)>", re.ASCII)
NUMBER = "_AS_NUMBER"  # ends the name of a secret that the config had as a number


def revealed(value: Any, key: str = "") -> Any:
    """Text, or a config, with the real values in place of its placeholders."""
    if isinstance(value, dict):
        return {name: revealed(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [revealed(item) for item in value]
    if not (isinstance(value, str) and PLACEHOLDER.search(value)):
        return value
    if key.endswith(command.KEY):  # word by word, since a secret may hold a quote
        return shlex.join(PLACEHOLDER.sub(_real_value, word) for word in shlex.split(value))
    text = PLACEHOLDER.sub(_real_value, value)
    with contextlib.suppress(ValueError):
        return json.loads(text) if value.endswith(f"{NUMBER}>") else text
    return text


def _real_value(placeholder: re.Match[str]) -> str:
    if placeholder[1] not in os.environ:
        raise InputError(f"{placeholder[0]} is a secret that was not stored. Give it again, or export that variable.")
    return os.environ[placeholder[1]]
