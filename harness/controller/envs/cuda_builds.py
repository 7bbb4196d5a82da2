"""Which builds of torch a driver and its cards can run."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from packaging.version import Version

from harness.controller.envs import locks
from harness.controller.envs.machine import Driver

DEFAULT = "cuda"  # PyPI's
_OF_A_BUILD = re.compile(r"nvidia-|cuda-|triton$")

Pair = tuple[int, int]


class _Build(NamedTuple):
    cuda: Pair
    first_torch: Pair


# In PyTorch's own index, the newest first. Each has been made for some releases only.
OTHERS = {
    "cu130": _Build((13, 0), (2, 9)),
    "cu129": _Build((12, 9), (2, 8)),
    "cu128": _Build((12, 8), (2, 7)),
    "cu126": _Build((12, 6), (2, 6)),
    "cu118": _Build((11, 8), (2, 0)),
}
# From each release of CUDA on, the least and the most compute capability that torch's wheels have kernels for.
_CARDS = {
    (0, 0): ((3, 7), (8, 9)),
    (11, 8): ((3, 7), (9, 0)),
    (12, 0): ((5, 0), (9, 0)),
    (12, 8): ((7, 5), (12, 9)),
}


def for_driver(driver: Driver, locked: Mapping[str, str]) -> list[str]:
    """The best first. Where a release has no build for these cards, it runs on the CPU."""
    runtime = next((pin for name, pin in locked.items() if name.startswith("nvidia-cuda-runtime")), None)
    if runtime is None or _fits(_release(runtime), driver):
        return [DEFAULT]
    torch = _release(locked["torch"])
    return [name for name, each in OTHERS.items() if torch >= each.first_torch and _fits(each.cuda, driver)] or ["cpu"]


def without_default(locked: Mapping[str, str]) -> dict[str, str]:
    """Another build needs other releases of NVIDIA's packages than the lock has."""
    return {name: pin for name, pin in locked.items() if not _OF_A_BUILD.match(name)}


def _fits(cuda: Pair, driver: Driver) -> bool:
    """Within a major release of CUDA, an older driver runs a newer build."""
    least, most = _CARDS[max(first for first in _CARDS if first <= cuda)]
    return cuda[0] <= driver.cuda and all(least <= card <= most for card in driver.capabilities)


def _release(pin: str) -> Pair:
    version = Version(locks.pin_of(pin).partition("==")[2])
    return version.major, version.minor
