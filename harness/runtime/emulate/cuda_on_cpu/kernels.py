"""torch's ways to go faster on a GPU: compiling, TF32, fused optimizers and chosen attention kernels."""

from __future__ import annotations

import inspect
import sys
from typing import Any, Callable

from harness.runtime.emulate.cuda_on_cpu.record import Record, is_script_calling
from harness.runtime.instrument.registry import around

TF32 = "A CPU multiplies in full float32, so a fault of TF32's shorter numbers cannot show."

_COMPILE = "torch.compile traces the model but generates no code, so a fault of inductor or of CUDA graphs cannot show."


def install(record: Record) -> None:
    import torch

    def compile_quickly(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        backend = keywords.get("backend") or "inductor"
        # Real work that was written for a CPU is worth inductor's minutes.
        if backend in ("inductor", "cudagraphs") and (record.uses_cuda or record.job.spec.in_matrix):
            record.change("torch.compile", backend, "aot_eager", _COMPILE)
            keywords = {key: value for key, value in keywords.items() if key not in ("mode", "options")}
            keywords["backend"] = "aot_eager"  # which traces the backward pass too, as inductor does
        return usual(*arguments, **keywords)

    def set_flag(usual: Callable[..., None], flags: object, name: str, value: object) -> None:
        if ((name == "allow_tf32" and value) or value == "tf32") and is_script_calling():
            record.change("tf32", True, None, TF32)
        usual(flags, name, value)

    def set_precision(usual: Callable[[str], None], precision: str) -> None:
        if precision == "high" and is_script_calling():
            record.change("tf32", True, None, TF32)
        usual(precision)

    def make_optimizer(usual: Callable[..., None], *arguments: object, **keywords: object) -> None:
        for key in ("capturable", *(["fused"] if torch.__version__ < "2.4" else [])):
            if keywords.get(key):
                record.change(f"optimizer.{key}", True, False)
                keywords[key] = False
        usual(*arguments, **keywords)

    if hasattr(torch, "compile"):
        around(torch, "compile", compile_quickly)
    around(type(torch.backends.cuda.matmul), "__setattr__", set_flag)
    around(torch, "set_float32_matmul_precision", set_precision)
    for kind in (torch.optim.Adam, torch.optim.AdamW):
        if "fused" in inspect.signature(kind).parameters:
            around(kind, "__init__", make_optimizer)


def allow_plain_attention(record: Record) -> None:
    """The CPU's one fast kernel takes no dropout, and it has none of the others."""
    attention = sys.modules["torch.nn.attention"]

    def sdpa_kernel(usual: Callable[..., object], backends: Any, *arguments: object, **keywords: object) -> object:
        listed = list(backends) if isinstance(backends, (list, tuple)) else [backends]
        if attention.SDPBackend.MATH not in listed and is_script_calling():
            names = [each.name for each in listed]
            record.change("sdpa_kernel", names, [*names, "MATH"])
            backends = [*listed, attention.SDPBackend.MATH]
        return usual(backends, *arguments, **keywords)

    around(attention, "sdpa_kernel", sdpa_kernel)
