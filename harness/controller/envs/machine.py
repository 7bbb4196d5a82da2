"""What this machine has, found without importing a framework."""

import ctypes
import functools
import os
from dataclasses import dataclass
from pathlib import Path

from harness.runtime.process.supervise import cgroups

_NATIVE_FLAGS = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"}}
_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def cores() -> int:
    """A container with a quota still sees every core of its host."""
    return min([len(os.sched_getaffinity(0)), *cgroups.cores()])


@dataclass(frozen=True)
class Driver:
    cuda: int  # the newest major release that it runs
    capabilities: tuple[tuple[int, int], ...]  # of each card that is visible


@functools.cache
def nvidia_driver() -> Driver | None:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if library.cuInit(0):
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(library, function)(ctypes.byref(answer), *arguments)
        return answer.value

    cards = [ask("cuDeviceGet", number) for number in range(ask("cuDeviceGetCount"))]
    major, minor = ([ask("cuDeviceGetAttribute", part, card) for card in cards] for part in _CAPABILITY)
    return Driver(ask("cuDriverGetVersion") // 1000, tuple(zip(major, minor, strict=True)))


def has_nvidia_driver() -> bool:
    return nvidia_driver() is not None


def emulates(dtype: str) -> bool:
    """Whether the processor lacks instructions for matrix products in this dtype."""
    return dtype in _NATIVE_FLAGS and not _NATIVE_FLAGS[dtype] & set(Path("/proc/cpuinfo").read_text().split())
