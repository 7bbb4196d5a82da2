"""`key=value` arguments as people type them. Nothing needs Hydra's quoting."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError
from harness.protocol.cells import AXES
from harness.readers.settings import parse_yaml

# Both stay among the overrides, so that whatever stores or repeats those has them too.
CONFIG_NAME, DELETE = "--config-name", "~"


@dataclass(frozen=True)
class Arguments:
    scenarios: list[str]
    axes: dict[str, list[str]]
    overrides: dict[str, str]


def parse(words: Iterable[str]) -> Arguments:
    """Of two values for one key, the later wins."""
    parsed = Arguments([], {}, {})
    rest = iter(words)
    for word in rest:
        key, equals, value = word.partition("=")
        key = key.lstrip("+")
        if key in (CONFIG_NAME, "-cn"):
            parsed.overrides[CONFIG_NAME] = value if equals else next(rest, "")
        elif key.startswith(DELETE):
            parsed.overrides[key] = value
        elif not equals:
            parsed.scenarios.append(word)
        elif key in AXES:
            parsed.axes[key] = list(dict.fromkeys(split_list(re.sub(r"^choice\((.*)\)$", r"\1", value))))
            if not parsed.axes[key]:
                raise InputError(f'"{word}" names no value.')
        else:
            parsed.overrides.pop(DELETE + key, None)
            parsed.overrides[key] = value
    return parsed


def split_list(text: str) -> list[str]:
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    # The comma in `peft>=0.10,<0.13` belongs to the item, and so does one between quotes.
    items = re.findall(r"""\s*(?:'([^']*)'\s*(?=,|$)|"([^"]*)"\s*(?=,|$)|((?:[^,]|,(?=\s*[<>=!~]=?\s*\d))+))""", text)
    return [item for single, double, bare in items if (item := single or double or bare.strip())]


def untyped(key: str, text: str) -> Any:
    """The value for a key of no known type. Stricter than YAML, so that `no` and `007` stay text."""
    if text.startswith("[") and text.endswith("]") and not any(bracket in text[1:-1] for bracket in "[{"):
        return [untyped(key, item) for item in split_list(text)]
    if text.startswith(("[", "{")):
        try:
            return parse_yaml(text, "The value")
        except InputError as error:
            raise InputError(f"{key}: the brackets do not hold a valid list or mapping. {error}") from None
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text, parse_constant=str)
    except ValueError:
        return text
