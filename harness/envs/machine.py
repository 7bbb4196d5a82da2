"""What this machine has, found without importing a framework."""

import ctypes
import functools
import os
from pathlib import Path

_NATIVE_FLAGS = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"}}


def cores() -> int:
    return len(os.sched_getaffinity(0))


@functools.cache
def has_nvidia_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def emulates(dtype: str) -> bool:
    """Whether the processor lacks instructions for matrix products in this dtype."""
    return dtype in _NATIVE_FLAGS and not _NATIVE_FLAGS[dtype] & set(Path("/proc/cpuinfo").read_text().split())
