"""CUDA's autocast and gradient scaler turn themselves off with no GPU. The CPU's take their place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

from harness.errors import Unsupported
from harness.runtime.emulate.cuda_on_cpu.placement import is_cuda
from harness.runtime.emulate.cuda_on_cpu.record import Record, caller, is_compiling, is_script_calling
from harness.runtime.instrument.registry import around

if TYPE_CHECKING:
    import torch

_WARNING = (
    "The CPU's autocast keeps other operators in float32 than CUDA's, so an overflow may show on only one of them."
)


def install(record: Record) -> None:
    import torch

    def is_meant(device: object) -> bool:
        """torch itself opens CUDA's autocast beside the CPU's, and a library's must not change a job for the CPU."""
        if not is_cuda(device) or is_compiling():
            return False
        return is_script_calling() or (record.uses_cuda and not caller().f_globals["__name__"].startswith("torch."))

    def autocast(
        usual: Callable[..., None],
        made: object,
        device_type: str,
        dtype: torch.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if is_meant(device_type):
            device_type, dtype = "cpu", dtype or torch.float16  # CUDA's default, where the CPU's is bfloat16
            if enabled:
                record.change("autocast", "cuda", "cpu", _WARNING)
            if not enabled or dtype == torch.float32:  # which the CPU's would refuse with a warning
                dtype, enabled = torch.bfloat16, False
        usual(made, device_type, dtype, enabled, cache_enabled)

    def scaler(
        usual: Callable[..., None],
        made: torch.amp.GradScaler,
        device: object = "cuda",
        *arguments: object,
        **keywords: object,
    ) -> None:
        is_moved = is_meant(device)
        usual(made, "cpu" if is_moved else device, *arguments, **keywords)
        if is_moved and made.is_enabled():
            record.change("GradScaler", "cuda", "cpu")

    def old_scaler(usual: Callable[..., None], made: object, *arguments: object, **keywords: object) -> None:
        if keywords.get("enabled", True) and is_script_calling():
            raise Unsupported(f"torch {torch.__version__} has no gradient scaler for a CPU. It has from 2.3 on.")
        usual(made, *arguments, **keywords)

    def custom(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        if is_meant(keywords.get("device_type")):
            keywords["device_type"] = "cpu"
        return usual(*arguments, **keywords)

    around(torch.autocast, "__init__", autocast)
    if hasattr(torch.amp, "GradScaler"):
        around(torch.amp.GradScaler, "__init__", scaler)
    else:
        around(torch.cuda.amp.GradScaler, "__init__", old_scaler)
    for name in ("custom_fwd", "custom_bwd"):
        if hasattr(torch.amp, name):
            around(torch.amp, name, custom)
