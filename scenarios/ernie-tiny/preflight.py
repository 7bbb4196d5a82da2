"""Refuses bad data and settings before a stack is built or a model is loaded."""

from __future__ import annotations

from typing import Any

from splits import read_splits

from harness.job import InputError


def check(config: Any) -> None:
    data = config.data
    if config.model.path and config.model.preset:
        raise InputError("model.preset makes an untrained model, and model.path loads one. Leave out one of them.")
    for key in ("text_column", "label_column"):
        if not (data[key] is None or isinstance(data[key], str) or (type(data[key]) is int and data[key] > 0)):
            raise InputError(f'data.{key} takes a name in the header or a number from 1, not "{data[key]}".')
    if not (data.header is None or isinstance(data.header, bool)):
        raise InputError(f'data.header takes true or false, not "{data.header}".')
    read_splits(data)
