"""The memory that is left, and a limit for a cell's processes, beyond which the kernel kills the largest."""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness.runtime.process.supervise import cgroups


def available_mb() -> int:
    """On the machine, and within the limit of a container or of a cluster's job."""
    return min([psutil.virtual_memory().available, *(most - used for most, used in cgroups.memory_limits())]) >> 20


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
    name = cgroups.own("memory")
    return group if name is not None and os.access(group := cgroups.ROOT / "memory" / name, os.W_OK) else None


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
