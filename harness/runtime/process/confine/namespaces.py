"""Makes and joins private namespaces for mounts and for the network. Only a process with one thread can enter one."""

from __future__ import annotations

import contextlib
import errno
import os
from pathlib import Path

from harness.runtime.process.confine import kernel, netlink


def create(with_network: bool) -> None:
    """Nothing has changed in them yet, but that the network has only loopback."""
    kinds = kernel.NEW_MOUNTS | kernel.NEW_NETWORK * with_network
    try:
        _create(kinds)  # root needs no more, and so keeps its rights over other users' files
    except PermissionError:
        _create(kinds | kernel.NEW_USERS)


def join(pid: int) -> None:
    here = Path.cwd()
    kinds = [kind for kind in ("user", "net", "mnt") if _number(pid, kind) != _number("self", kind)]
    with contextlib.ExitStack() as opened:
        for namespace in [opened.enter_context(Path(f"/proc/{pid}/ns/{kind}").open("rb")) for kind in kinds]:
            kernel.join(namespace.fileno())
    os.chdir(here)  # joining moves a process to the root


def _create(kinds: int) -> None:
    """In a helper, since there is no way back, and some systems grant a namespace but refuse all that follows."""
    (answer, to_answer), (release, to_release) = os.pipe(), os.pipe()
    helper = os.fork()
    if helper == 0:
        try:
            os.close(to_release)
            kernel.unshare(kinds)
            kernel.mount("", "/", kernel.RECURSIVE | kernel.PRIVATE)
            if kinds & kernel.NEW_NETWORK:
                netlink.start_loopback()
            os.write(to_answer, b"!")
            os.read(release, 1)
        finally:
            os._exit(0)
    os.close(to_answer)
    try:
        if not os.read(answer, 1):
            raise OSError(errno.EPERM, "no namespace")
        if kinds & kernel.NEW_USERS:
            _keep_ids(helper)
        join(helper)
    finally:
        for descriptor in (answer, release, to_release):
            os.close(descriptor)
        os.waitpid(helper, 0)


def _keep_ids(pid: int) -> None:
    """Each id stands for itself. Only root may name more than its own."""
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        known = map(str.split, Path("/proc/self", name).read_text().splitlines())
        try:
            Path(f"/proc/{pid}/{name}").write_text("".join(f"{first} {first} {count}\n" for first, _, count in known))
        except PermissionError:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
            Path(f"/proc/{pid}/{name}").write_text(f"{own} {own} 1\n")


def _number(pid: int | str, kind: str) -> int | None:
    """None on a kernel without such namespaces."""
    link = Path(f"/proc/{pid}/ns/{kind}")
    return link.stat().st_ino if link.is_symlink() else None
