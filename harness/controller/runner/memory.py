"""The memory that is left, and a limit for a cell's processes, beyond which the kernel kills the largest."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

_CGROUP_V1, _CGROUP_V2 = Path("/sys/fs/cgroup/memory"), Path("/sys/fs/cgroup")
# For each version: our line of /proc/self/cgroup, and a group's limit, its usage and the cache that counts into that.
_ACCOUNTS = (
    (_CGROUP_V1, r"^\d+:memory:/(.*)$", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
    (_CGROUP_V2, r"^0::/(.*)$", "memory.max", "memory.current", "(?:in)?active_file"),
)


def available_mb() -> int:
    """On the machine, and within the limit of a container or of a cluster's job."""
    left = [int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) << 10]
    for root, line, limit, usage, cache in _ACCOUNTS:
        for name in re.findall(line, Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            for group in (root / each for each in (Path(name), *Path(name).parents)):
                with contextlib.suppress(OSError, ValueError):  # it is out of sight, or its limit is "max"
                    cached = re.findall(rf"^{cache} (\d+)", (group / "memory.stat").read_text(), re.MULTILINE)
                    used = int((group / usage).read_text()) - sum(map(int, cached))
                    left.append(int((group / limit).read_text()) - used)
    return min(left) >> 20


def has_means() -> bool:
    return bool(_own_group()) or _has_systemd()


@contextlib.contextmanager
def limited(megabytes: int | None) -> Iterator[list[str]]:
    """The words to put before a command."""
    if not megabytes:
        yield []
    elif own := _own_group():
        group = Path(tempfile.mkdtemp(prefix="harness-", dir=own))  # inside ours, whose limit still holds
        try:
            (group / "memory.limit_in_bytes").write_text(f"{megabytes}M")
            (group / "memory.swappiness").write_text("0")
            yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
        finally:
            with contextlib.suppress(OSError):  # a killed keeper's processes are still on their way out
                group.rmdir()
    else:
        yield _scope(megabytes)


def _own_group() -> Path | None:
    found = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    return _CGROUP_V1 / found[1] if found and os.access(_CGROUP_V1 / found[1], os.W_OK) else None


def _scope(megabytes: int) -> list[str]:
    """Under cgroup v2 a group that has processes can have no limited child, so systemd must make it."""
    limits = [f"--property=MemoryMax={megabytes}M", "--property=MemorySwapMax=0", "--property=OOMPolicy=continue"]
    return ["systemd-run", *["--user"] * bool(os.geteuid()), "--scope", "--quiet", "--collect", *limits, "--"]


@functools.cache
def _has_systemd() -> bool:
    """systemd starts the scope even where it cannot limit it, so the limit is read back."""
    if not shutil.which("systemd-run"):
        return False
    show = 'cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"'
    done = subprocess.run([*_scope(64), "sh", "-c", show], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout.strip() == str(64 << 20)
