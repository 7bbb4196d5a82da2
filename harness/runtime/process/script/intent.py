"""Tells when a process shows that it is going to train, before any library has settled its ranks."""

from __future__ import annotations

import argparse
import functools
from types import ModuleType
from typing import Callable

from harness.protocol.command import Entry
from harness.runtime import integrations
from harness.runtime.instrument.registry import around

_OF_RANKS = ("nproc_per_node", "nnodes", "num_processes", "config_file")


def on_intent(action: Callable[[], None]) -> None:
    """Call it after all else that wraps these functions, so that `action` comes first."""

    def first(usual: Callable[..., object], /, *arguments: object, **keywords: object) -> object:
        action()
        return usual(*arguments, **keywords)

    for each in integrations.every():
        each.when_imported(functools.partial(each.around_starts, replacement=first))


def on_launch(action: Callable[[Entry], None]) -> None:
    """For a program that calls a launcher as a function, as TRL's does. `action` takes that launcher's place."""

    def instead(name: str, _usual: object, given: argparse.Namespace) -> None:
        kind = "program" if given.no_python else "module" if given.module else "script"
        options = tuple(f"--{key}={value}" for key in _OF_RANKS if (value := getattr(given, key, None)))
        action(Entry(kind, given.training_script, tuple(given.training_script_args), None, name, options))  # type: ignore[arg-type]

    def replace(name: str, function: str, module: ModuleType) -> None:
        around(module, function, functools.partial(instead, name))

    for each in integrations.every():
        if each.launcher:
            each.when_imported(functools.partial(replace, *each.launcher))
