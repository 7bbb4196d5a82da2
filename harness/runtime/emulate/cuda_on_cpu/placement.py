"""Puts on the CPU whatever is made on a GPU, moved to one or loaded onto one.

`torch.device("cuda")` itself stays as it is, so a script that tests its `type` takes the branch that it would on a GPU.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable

from harness.runtime.emulate.cuda_on_cpu.record import Record, is_script_calling
from harness.runtime.instrument.imports import when_imported
from harness.runtime.instrument.registry import around, assign, remove

if TYPE_CHECKING:
    import torch

_LIKE = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_FACTORIES = (
    *_LIKE,
    *(f"{name}_like" for name in _LIKE),
    *("tensor", "as_tensor", "asarray", "scalar_tensor", "empty_strided", "sparse_coo_tensor", "sparse_csr_tensor"),
    *("arange", "linspace", "logspace", "eye", "randperm", "normal", "tril_indices", "triu_indices"),
    *("hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window"),
)
_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")
_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def is_cuda(device: object) -> bool:
    """A bare number names a GPU too."""
    if isinstance(device, str):
        return device == "cuda" or (device.startswith("cuda:") and device[5:].isdigit())
    if type(device) is int:
        return device >= 0
    return isinstance(device, sys.modules["torch"].device) and device.type == "cuda"


def placed(record: Record, device: object) -> object:
    if not is_cuda(device):
        return device
    record.device()
    return "cpu"


def install(record: Record) -> None:
    _wrap_factories(record)
    _wrap_moves(record)
    _wrap_loading(record)
    _wrap_generators(record)
    _wrap_tensor_types(record)


def _wrap_factories(record: Record) -> None:
    import torch

    from harness.runtime.integrations.torch import cpu as adapter

    def on_cpu(usual: Callable[..., object], /, *arguments: object, **keywords: object) -> object:
        if keywords.get("device") is not None:
            keywords["device"] = placed(record, keywords["device"])
        if keywords.get("pin_memory"):
            record.device()
            keywords["pin_memory"] = False
        return usual(*arguments, **keywords)

    adapter.choose_default_devices(lambda device: placed(record, device))
    for name in filter(lambda name: hasattr(torch, name), _FACTORIES):
        adapter.around_operator(name, on_cpu)
    for name in _METHODS:
        around(torch.Tensor, name, on_cpu)


def _wrap_moves(record: Record) -> None:
    import torch

    from harness.runtime.integrations.torch import cpu as adapter

    def to(usual: Callable[..., object], moved: object, *arguments: object, **keywords: object) -> object:
        if arguments and is_cuda(arguments[0]):
            arguments = (placed(record, arguments[0]), *arguments[1:])
        elif "device" in keywords:
            keywords["device"] = placed(record, keywords["device"])
        return usual(moved, *arguments, **keywords)

    def cuda(
        _: object,
        tensor: torch.Tensor,
        device: object = None,
        non_blocking: bool = False,
        **keywords: torch.memory_format,
    ) -> object:
        record.device()
        return tensor.cpu(**keywords)

    def stay(_: object, kept: object, *__: object, **___: object) -> object:
        record.device()
        return kept

    around(torch.Tensor, "to", to)
    around(torch.nn.Module, "to", to)
    around(torch.Tensor, "cuda", cuda)
    when_imported(adapter.FUNCTIONAL_TENSORS, adapter.let_compiled_tensors_stay)
    around(torch.Tensor, "pin_memory", stay)
    around(torch.Tensor, "record_stream", lambda *_: None)
    for name in ("UntypedStorage", "TypedStorage"):  # map_location=lambda storage, _: storage.cuda(rank)
        if hasattr(torch, name):
            around(getattr(torch, name), "cuda", stay)


def _wrap_loading(record: Record) -> None:
    """Both for a `map_location`, and for a file that was saved on a GPU."""
    import torch

    def restore(storage: Any, location: str) -> Any:
        return storage if is_cuda(location) and placed(record, location) else None

    torch.serialization.register_package(19, lambda _: None, restore)  # CUDA's own comes at 20


def _wrap_generators(record: Record) -> None:
    import torch

    usual: Any = torch.Generator

    class Standing(type(usual)):  # type: ignore[misc]
        """The class is native and cannot be changed. Its stand-in makes, and knows, the real one's objects."""

        def __call__(cls, *arguments: object, **keywords: object) -> object:
            if cls is not stand_in:
                return super().__call__(*arguments, **keywords)
            given = {key: placed(record, value) for key, value in keywords.items()}
            return usual(*(placed(record, each) for each in arguments), **given)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, usual) if cls is stand_in else super().__instancecheck__(instance)

    stand_in = Standing("Generator", (usual,), {"__module__": "torch"})
    assign(torch, "Generator", stand_in)


def _wrap_tensor_types(record: Record) -> None:
    import torch

    names = [f"{name}Tensor" for name in _TYPES]
    real = {name: remove(torch.cuda, name) for name in names if name in vars(torch.cuda)}
    further = vars(torch.cuda).get("__getattr__")

    def attribute(name: str) -> object:
        if name in real and is_script_calling():
            record.device()
            return getattr(torch, name)
        if name in real:
            return real[name]
        if further:
            return further(name)
        raise AttributeError(f"module 'torch.cuda' has no attribute '{name}'")

    def by_name(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        if arguments and isinstance(arguments[-1], str) and arguments[-1].startswith("torch.cuda."):
            record.device()
            arguments = (*arguments[:-1], arguments[-1].replace(".cuda", ""))
        return usual(*arguments, **keywords)

    assign(torch.cuda, "__getattr__", attribute)
    around(torch.Tensor, "type", by_name)
    around(torch, "set_default_tensor_type", by_name)
