"""Tries what a confinement needs of the kernel. It is a process of its own, since there is no way back.

Its arguments are `open` or `closed`, for the network, and the folders that could take an overlay's files. It prints
the first that does, or else what is lacking: `namespace`, `network`, `redirect` or `overlay`.
"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from harness.runtime.process.confine import kernel, namespaces, netlink
from harness.runtime.process.confine.layers import mount_overlay


def _try(with_network: bool, folders: list[str]) -> str:
    lack = "namespace"
    with contextlib.suppress(OSError):
        namespaces.create(with_network=False)
        if with_network:
            lack = "network"
            namespaces.create(with_network=True)
            lack = "redirect"
            netlink.redirect(1, but=[])
        return next(filter(_takes_overlay, folders), "overlay")
    return lack


def _takes_overlay(folder: str) -> bool:
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(prefix=".harness-", dir=folder) as own:
        lower, upper, place = (tempfile.mkdtemp(dir=own) for _ in range(3))
        os.setxattr(upper, "user.trial", b"")  # without attributes it mounts, but a deleted folder cannot be made again
        mount_overlay(place, [lower], upper, Path(own))
        try:
            kernel.bind(place, place, read_only=True)
            kernel.unmount(place)
        finally:
            kernel.unmount(place)
        return True
    return False


if __name__ == "__main__":
    sys.stdout.buffer.write(os.fsencode(_try(sys.argv[1] == "closed", sys.argv[2:])))
