"""The reaches into torch with which a cell's job runs on one machine's CPU."""

from __future__ import annotations

import contextlib
import importlib
import itertools
from datetime import timedelta
from pathlib import Path
from typing import Callable

import torch

from harness.runtime.instrument.registry import around, assign
from harness.runtime.integrations.deepspeed.private import follow_factory
from harness.runtime.integrations.torch.compiler import script_alike

FUNCTIONAL_TENSORS = "torch._subclasses.functional_tensor"


def meet_through_files(folder: Path) -> None:
    """In place of the TCP store of `env://` and `tcp://`, which listens on every address, and on a port of its own."""
    meetings = itertools.count()

    def file_store(
        _host: str, _port: int, _rank: int, ranks: int, timeout: timedelta, *_: object, **__: object
    ) -> object:
        store = torch.distributed.FileStore(str(folder / f"rendezvous-{next(meetings)}"), ranks)
        store.set_timeout(timeout)
        return store

    assign(importlib.import_module("torch.distributed.rendezvous"), "_create_c10d_store", file_store)


def around_operator(name: str, replacement: Callable[..., object]) -> None:
    """TorchScript and DeepSpeed each keep torch's own."""
    usual = getattr(torch, name)
    around(torch, name, replacement)
    script_alike(usual, getattr(torch, name))
    follow_factory(usual, getattr(torch, name))


def list_factories() -> None:
    """Call it before any is replaced: the list of those that take the default device is made once, by identity."""
    with contextlib.suppress(ImportError):  # before 2.0
        from torch.utils import _device

        _device._device_constructors()


def choose_default_devices(choose: Callable[[object], object]) -> None:
    """`with torch.device(...)` and `set_default_device` pass their device on beneath torch's public functions."""
    try:
        from torch.utils import _device
    except ImportError:  # before 2.0
        return
    list_factories()
    around(_device.DeviceContext, "__init__", lambda usual, context, device: usual(context, choose(device)))


def let_compiled_tensors_stay() -> None:
    """While torch.compile traces the backward pass, its tensors have a `cuda` of their own, which asks for a GPU."""
    kind = importlib.import_module(FUNCTIONAL_TENSORS).FunctionalTensor
    around(kind, "cuda", lambda _usual, tensor, *_, **__: tensor)


def let_fsdp_broadcast_on_cpu() -> None:
    """With `sync_module_states`, FSDP's first version refuses weights on a CPU, although gloo can send them."""
    from torch.distributed.fsdp import _init_utils

    around(_init_utils, "_check_module_states_for_sync_module_states", lambda *_: None)
