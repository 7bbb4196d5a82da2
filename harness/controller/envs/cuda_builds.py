"""Which build of torch a driver and its cards can run."""

import re
from collections.abc import Mapping

from harness.controller.envs import locks
from harness.controller.envs.machine import Driver

DEFAULT = "cuda"  # PyPI's
OTHERS = ("cu118", "cu126", "cu128")  # in PyTorch's own index
_OLDEST_CARD = {11: (3, 7), 12: (5, 0), 13: (7, 5)}
_OF_A_BUILD = re.compile(r"nvidia-|cuda-|triton$")


def for_driver(driver: Driver, locked: Mapping[str, str]) -> str:
    """Within a major release of CUDA, an older driver runs a newer build."""
    runtime = next((pin for name, pin in locked.items() if name.startswith("nvidia-cuda-runtime")), None)
    if runtime is None:
        return DEFAULT
    needed = int(locks.pin_of(runtime).partition("==")[2].partition(".")[0])
    oldest = min(driver.capabilities, default=(99, 0))
    fitting = [major for major in range(11, min(needed, driver.cuda) + 1) if oldest >= _OLDEST_CARD.get(major, (7, 5))]
    best = max(fitting, default=11)
    return DEFAULT if best == needed else "cu126" if best >= 12 else "cu118"


def without_default(locked: Mapping[str, str]) -> dict[str, str]:
    """Another build needs other releases of NVIDIA's packages than the lock has."""
    return {name: pin for name, pin in locked.items() if not _OF_A_BUILD.match(name)}
