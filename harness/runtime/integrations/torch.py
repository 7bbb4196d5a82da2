"""The reaches into torch, and into the marks that engines leave on its parameters."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
from pathlib import Path
from typing import Any

import torch

from harness.runtime.integrations.compiler import script_alike

FUNCTIONAL_TENSORS = "torch._subclasses.functional_tensor"
# What torch.compile, activation checkpointing and FSDP put into the names of parameters.
WRAPPER_NAMES = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def local_values(parameter: Any) -> Any:
    """The part of a parameter that this rank holds. ZeRO-3 empties the parameter itself between uses."""
    if hasattr(parameter, "ds_tensor"):
        part = parameter.ds_tensor  # the last parts are padded, with whatever was in memory
        return part[: max(parameter.ds_numel - int(os.environ.get("RANK", 0)) * part.numel(), 0)]
    return parameter.to_local() if hasattr(parameter, "to_local") else parameter


def whole_values(parameter: Any) -> Any:
    """Every rank must call this for a parameter that is sharded."""
    if hasattr(parameter, "ds_tensor"):
        import deepspeed

        with deepspeed.zero.GatheredParameters(parameter):
            return parameter.detach().clone()
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter


def is_sharded(model: Any) -> bool:
    return not can_gather(model) or any(local_values(each) is not each for each in model.parameters())


def can_gather(model: Any) -> bool:
    """FSDP's first version flattens the parameters, and marks them so."""
    return not any(hasattr(each, "_fsdp_flattened") for each in model.parameters())


def onednn_linear(rows: Any, weight: Any) -> Any:
    """The operator that torch.compile uses. The public ones copy each operand into oneDNN's own layout."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")


def class_targets(node: Any) -> tuple[Any, int, int] | None:
    """Of a cross-entropy's node in the graph: its targets, the value that stands for none, and its count of classes.

    Reading a tensor that was saved through a hook could make checkpointing recompute it, so those are left alone.
    """
    if not node.name().startswith("NllLoss") or getattr(node._raw_saved_target, "unpack_hook", None):
        return None
    ignored = node._saved_ignore_index
    return node._saved_target, ignored - 2**64 * (ignored >= 2**63), node._saved_self.shape[1:2].numel()


def meet_through_files(folder: Path) -> None:
    """In place of the TCP store of `env://` and `tcp://`, which listens on every address, and on a port of its own."""
    meetings = itertools.count()

    def file_store(_host: str, _port: int, _rank: int, ranks: int, timeout: Any, *_: Any, **__: Any) -> Any:
        store = torch.distributed.FileStore(str(folder / f"rendezvous-{next(meetings)}"), ranks)
        store.set_timeout(timeout)
        return store

    importlib.import_module("torch.distributed.rendezvous")._create_c10d_store = file_store  # type: ignore[attr-defined]


def replace_operator(name: str, replacement: Any) -> None:
    script_alike(getattr(torch, name), replacement)
    setattr(torch, name, replacement)


def list_factories() -> None:
    """Call it before any is replaced: the list of those that take the default device is made once, by identity."""
    with contextlib.suppress(ImportError):  # before 2.0
        from torch.utils import _device

        _device._device_constructors()


def choose_default_devices(choose: Any) -> None:
    """`with torch.device(...)` and `set_default_device` pass their device on beneath torch's public functions."""
    try:
        from torch.utils import _device
    except ImportError:  # before 2.0
        return
    list_factories()
    usual = _device.DeviceContext.__init__
    _device.DeviceContext.__init__ = lambda context, device: usual(context, choose(device))


def let_compiled_tensors_stay() -> None:
    """While torch.compile traces the backward pass, its tensors have a `cuda` of their own, which asks for a GPU."""
    kind = importlib.import_module(FUNCTIONAL_TENSORS).FunctionalTensor
    kind.cuda = lambda tensor, *_, **__: tensor


def let_fsdp_broadcast_on_cpu() -> None:
    """With `sync_module_states`, FSDP's first version refuses weights on a CPU, although gloo can send them."""
    from torch.distributed.fsdp import _init_utils

    _init_utils._check_module_states_for_sync_module_states = lambda _: None
