"""`trainer.KEY`: checked against the options that the framework's Trainer really has."""

from __future__ import annotations

import copy
import dataclasses
import re
from typing import Any

from harness.errors import InputError, suggest
from harness.runtime.process.rank.context import Job


def passed_through(given: dict[str, Any], arguments_class: type, **extra_declared: str) -> dict[str, Any]:
    """`extra_declared` gives the types of options that the harness adds."""
    known = {field.name: str(field.type) for field in dataclasses.fields(arguments_class) if field.init}
    known = {**extra_declared, **known}
    for key in given:
        if key not in known:
            raise InputError(f'trainer.{key}: Trainer has no option "{key}".{suggest(key, known)}')
    return {key: _as_declared(key, value, known[key]) for key, value in given.items()}


def for_a_script(job: Job, arguments_class: type) -> dict[str, Any]:
    """Without the matrix's own `max_steps`, which is a limit, and never lengthens a training."""
    options = passed_through(job.spec.config["trainer"], arguments_class)
    if job.spec.in_matrix and options.get("max_steps") == job.config.train.max_steps:
        options.pop("max_steps", None)
    return options


def turned_off(setting: str) -> str:
    return f"The script's {setting} is turned off, so a fault that needs it cannot show."


def _as_declared(key: str, value: object, declared: str) -> object:
    """The controller cannot know an option's type, so it has only told numbers from text."""
    types = set(re.findall(r"\w+", declared.lower()))
    if isinstance(value, str):
        if "list" in types and "," in value:
            return [item.strip() for item in value.split(",")]
        if types & {"bool", "int", "float"} and not types & {"str", "any", "dict"}:
            wanted = "true or false" if "bool" in types else "a number"
            raise InputError(f'trainer.{key} takes {wanted}, not "{value}".')
    return copy.deepcopy(value)
