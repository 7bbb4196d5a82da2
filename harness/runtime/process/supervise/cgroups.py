"""The limits of a container, or of a cluster's job. Those of every group above ours hold too."""

from __future__ import annotations

import contextlib
import math
import re
from pathlib import Path
from typing import Iterator

ROOT, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def own(controller: str) -> str | None:
    """Our group's name under cgroup v1, or with "" under v2."""
    with contextlib.suppress(FileNotFoundError):  # a kernel without cgroups
        for line in _OWN.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controller in controllers.split(","):
                return name.lstrip("/")
    return None


def cores() -> list[int]:
    """Each quota of CPU time, rounded up to whole cores."""
    quotas = [*_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"), *_numbers("", "cpu.max")]
    return [math.ceil(quota / period) for _, (quota, period) in quotas if quota > 0]


def memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit in bytes, with what is in use under it. The cache of files does not count, since it gives way."""
    for controller, limit, usage, prefix in (
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ("", "memory.max", "memory.current", ""),
    ):
        for group, (most, used) in _numbers(controller, limit, usage):
            with contextlib.suppress(OSError):
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", (group / "memory.stat").read_text(), re.M)
                yield most, used - sum(map(int, cached))


def _numbers(controller: str, *files: str) -> list[tuple[Path, list[int]]]:
    """Of our group and of each above it, the numbers in those files."""
    name, found = own(controller), []
    for group in () if name is None else (ROOT / controller / each for each in (Path(name), *Path(name).parents)):
        with contextlib.suppress(OSError, ValueError):  # it is out of sight, or its limit is "max"
            found.append((group, [int(word) for file in files for word in (group / file).read_text().split()]))
    return found
