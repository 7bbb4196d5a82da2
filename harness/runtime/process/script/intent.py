"""Tells when a process shows that it is going to train, before any library has settled its ranks."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any, Callable

from harness.protocol.command import Entry
from harness.runtime.instrument.imports import when_imported
from harness.runtime.instrument.registry import around

_SIGNS = {
    "torch": ("optim.Optimizer.__init__", "distributed.init_process_group"),
    "transformers.training_args": ("TrainingArguments.__post_init__",),
    "accelerate": ("Accelerator.__init__",),
    "deepspeed": ("initialize", "init_distributed"),
    "lightning.pytorch": ("Trainer.__init__",),
    "pytorch_lightning": ("Trainer.__init__",),
    "lightning.fabric": ("Fabric.__init__",),
    "lightning_fabric": ("Fabric.__init__",),
    "paddlenlp.trainer": ("TrainingArguments.__post_init__",),
}
_LAUNCHERS = (
    ("torch.distributed.run", "run", "torchrun"),
    ("accelerate.commands.launch", "launch_command", "accelerate"),
)
_OF_RANKS = ("nproc_per_node", "nnodes", "num_processes", "config_file")


def on_intent(action: Callable[[], None]) -> None:
    """Call it after all else that wraps these functions, so that `action` comes first."""

    def first(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        action()
        return usual(*arguments, **keywords)

    def follow(module: str) -> None:
        for path in _SIGNS[module]:
            owner, _, name = path.rpartition(".")
            around(operator.attrgetter(owner)(sys.modules[module]) if owner else sys.modules[module], name, first)

    for module in _SIGNS:
        when_imported(module, functools.partial(follow, module))


def on_launch(action: Callable[[Entry], None]) -> None:
    """For a program that calls a launcher as a function, as TRL's does. `action` takes that launcher's place."""

    def instead(name: str, _: Callable[..., Any], given: Any) -> None:
        kind = "program" if given.no_python else "module" if given.module else "script"
        options = tuple(f"--{key}={value}" for key in _OF_RANKS if (value := getattr(given, key, None)))
        action(Entry(kind, given.training_script, tuple(given.training_script_args), None, name, options))  # type: ignore[arg-type]

    def follow(module: str, function: str, name: str) -> None:
        around(sys.modules[module], function, functools.partial(instead, name))

    for launcher in _LAUNCHERS:
        when_imported(launcher[0], functools.partial(follow, *launcher))
