"""Linux's calls for namespaces and mounts, which Python 3.8 lacks."""

from __future__ import annotations

import ctypes
import os
import re
import struct
from pathlib import Path

NEW_MOUNTS, NEW_USERS, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
BIND, MOVE, RECURSIVE, UNBINDABLE, PRIVATE = 1 << 12, 1 << 13, 1 << 14, 1 << 17, 1 << 18
_DETACH = 2
_MOUNT_SETATTR = 442  # the same on every architecture
_AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1
_CAPABILITIES_VERSION = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def unshare(kinds: int) -> None:
    _check(_libc.unshare(kinds))


def join(namespace: int) -> None:
    # The glibc of CentOS 6 has no function for it.
    number = {"x86_64": 308, "ppc64le": 350}.get(os.uname().machine, 268)
    _check(_libc.setns(namespace, 0) if hasattr(_libc, "setns") else _libc.syscall(number, namespace, 0))


def mount(source: str, place: str, flags: int = 0, kind: str = "", options: str = "") -> None:
    names = map(os.fsencode, (source, place, kind))
    _check(_libc.mount(*names, ctypes.c_ulong(flags), options.encode() or None), place)


def bind(source: str, place: str, read_only: bool = False) -> None:
    """With every mount beneath it."""
    mount(source, place, BIND | RECURSIVE)
    if read_only:
        change = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
        size = ctypes.c_size_t(len(change))
        _check(_libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(place), _AT_RECURSIVE, change, size), place)


def unmount(place: str) -> None:
    _check(_libc.umount2(os.fsencode(place), _DETACH), place)


def use_capabilities(is_on: bool) -> None:
    """Of this thread. A program that it starts has none, unless the user is root."""
    header, sets = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITIES_VERSION, 0)), (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, sets))
    sets[0], sets[3] = sets[1] * is_on, sets[4] * is_on  # twice: effective, permitted, inheritable
    _check(_libc.capset(header, sets))


def mounts() -> set[str]:
    found = set()
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        place = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), line.split(b" ")[4])
        found.add(os.fsdecode(place))
    return found


def _check(result: int, path: str | None = None) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
