"""Ranks talk through gloo, and no wrapper of a model is given a GPU's number."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Callable

from harness.runtime.emulate.cuda_on_cpu.placement import is_cuda, placed
from harness.runtime.emulate.cuda_on_cpu.record import Record, is_script_calling
from harness.runtime.instrument.registry import around, bound

if TYPE_CHECKING:
    import torch

_BATCH_NORM = "SyncBatchNorm needs a GPU, so each rank normalises its own batch, and their statistics differ."
_COLLECTIVES = (
    *("all_reduce", "reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single"),
    *("all_gather", "all_gather_into_tensor", "all_gather_single"),
)
_ASYNC = "Collectives finish at once, so a result that is read before it is waited for cannot show."
_CPU_AS_DEVICE = "The script names the CPU in {}, which torch takes for a GPU alone. It is left out."


def use_gloo(record: Record) -> None:
    import torch

    def make_group(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        call = bound(usual, *arguments, **keywords)
        backend = call.arguments.get("backend")
        if backend and "nccl" in backend.lower():
            record.change("backend", str(backend), "gloo")
            record.uses_nccl = True
            call.arguments["backend"] = "gloo"
            call.arguments.pop("pg_options", None)
        return usual(*call.args, **call.kwargs)

    if torch.distributed.is_available():
        around(torch.distributed, "init_process_group", make_group)
        around(torch.distributed, "new_group", make_group)
        for name in filter(vars(torch.distributed).get, _COLLECTIVES):
            around(torch.distributed, name, functools.partial(_as_nccl, record))


def _as_nccl(record: Record, usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
    """gloo gives no future for some collectives, and in older releases it cannot average."""
    import torch

    if not (record.uses_nccl and is_script_calling()):
        return usual(*arguments, **keywords)
    call, operations = bound(usual, *arguments, **keywords), torch.distributed.ReduceOp
    result = next(iter(call.arguments.values()))
    averages, is_async = (
        call.arguments.get("op", operations.SUM) == operations.AVG,
        call.arguments.pop("async_op", False),
    )
    call.arguments.update({"op": operations.SUM} if averages else {})
    usual(*call.args, **call.kwargs)
    if averages:
        result.detach().div_(torch.distributed.get_world_size(call.arguments.get("group")))
    if is_async:
        record.change("async_op", True, False, _ASYNC)
    return _Finished(result) if is_async else None


class _Finished:
    def __init__(self, result: object) -> None:
        self._result = result if isinstance(result, list) else [result]

    def wait(self, timeout: object = None) -> bool:
        return True

    is_completed = block_current_stream = wait

    def get_future(self) -> object:
        future = sys.modules["torch"].futures.Future()
        future.set_result(self._result)
        return future


def install(record: Record) -> None:
    import torch

    def without(*names: str) -> Callable[..., object]:
        def wrapper(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
            call = bound(usual, *arguments, **keywords)
            for name in names:
                given = call.arguments.get(name)
                if any(map(_is_one_device, given if isinstance(given, (list, tuple)) else [given])):
                    if str(given).count("cpu") and not record.uses_cuda:
                        record.change(name, str(given), None, _CPU_AS_DEVICE.format(name))
                    else:
                        record.device()
                    call.arguments[name] = None
            return usual(*call.args, **call.kwargs)

        return wrapper

    def convert_sync_batchnorm(
        _usual: object, _kind: object, module: torch.nn.Module, process_group: object = None
    ) -> object:
        norms = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)
        if any(isinstance(each, norms) for each in module.modules()):
            record.change("SyncBatchNorm", "converted", None, _BATCH_NORM)
        return module

    if torch.distributed.is_available():
        around(torch.distributed, "init_process_group", without("device_id"))
        around(torch.distributed, "barrier", without("device_ids"))
        around(torch.nn.parallel.DistributedDataParallel, "__init__", without("device_ids", "output_device"))
        around(torch.nn.SyncBatchNorm, "convert_sync_batchnorm", convert_sync_batchnorm)


def _is_one_device(device: object) -> bool:
    """Also the CPU, where a script for GPUs passes on the device that it was told to use."""
    return is_cuda(device) or str(device).partition(":")[0] == "cpu"


def install_in_meshes(record: Record) -> None:
    def make_mesh(
        usual: Callable[..., None], mesh: object, device_type: str, *arguments: object, **keywords: object
    ) -> None:
        usual(mesh, placed(record, device_type), *arguments, **keywords)

    if kind := getattr(sys.modules["torch.distributed.device_mesh"], "DeviceMesh", None):
        around(kind, "__init__", make_mesh)


def install_in_fsdp(record: Record) -> None:
    """FSDP's first version takes the current GPU unless it is told another device."""
    import torch

    from harness.runtime.integrations.torch.cpu import let_fsdp_broadcast_on_cpu

    def wrap(usual: Callable[..., None], *arguments: object, **keywords: object) -> None:
        call = bound(usual, *arguments, **keywords)
        if call.arguments.get("device_id") is None or is_cuda(call.arguments["device_id"]):
            record.device()
            call.arguments["device_id"] = torch.device("cpu")
        if call.arguments.get("sync_module_states"):
            let_fsdp_broadcast_on_cpu()
        usual(*call.args, **call.kwargs)

    around(sys.modules["torch.distributed.fsdp"].FullyShardedDataParallel, "__init__", wrap)
