"""What the real network looks like from this machine."""

import contextlib
import fcntl
import functools
import ipaddress
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from harness.protocol.confinement import Machine

_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_LISTENING = "0A"
# These only look up users and hosts, or serve the GPUs. One that was named through /proc is elsewhere.
_HARMLESS_SOCKET = re.compile(r"^/proc/|nscd|nslcd|/sss/|winbind|systemd/(resolve|userdb)/|nvidia")


def describe(certificate: str) -> Machine:
    names = re.findall(r"^nameserver\s+([\d.]+)\s*$", _read("/etc/resolv.conf"), re.MULTILINE)
    paths = {line.split(maxsplit=7)[-1] for line in _read("/proc/net/unix").splitlines()}
    sockets = sorted(path for path in paths if path.startswith("/") and not _HARMLESS_SOCKET.search(path))
    return Machine(certificate, _addresses(), sorted(_servers()), names or ["127.0.0.1"], sockets)


@functools.cache
def _addresses() -> list[tuple[str, str]]:
    found = {}
    defaults = re.findall(r"^(\S+)\t0{8}\t", _read("/proc/net/route"), re.MULTILINE)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        for name in [*defaults, *(name for _, name in socket.if_nameindex())]:
            with contextlib.suppress(OSError):  # it has none
                found[
                    socket.inet_ntoa(fcntl.ioctl(asker, _GET_ADDRESS, struct.pack("40s", os.fsencode(name)))[20:24])
                ] = name
    with contextlib.suppress(OSError):
        found.setdefault(socket.gethostbyname(socket.gethostname()), "lo")  # under which launchers look for their ranks
    return [(name, address) for address, name in found.items() if not address.startswith("127.")]


def _servers() -> Iterator[tuple[str, int]]:
    for line in (_read("/proc/net/tcp") + _read("/proc/net/tcp6")).splitlines():
        _, own, _, state, *_ = line.split()
        if state == _LISTENING:
            address, _, port = own.partition(":")
            words = (struct.pack("=I", int(word, 16)) for word in re.findall(".{8}", address))
            yield str(ipaddress.ip_address(b"".join(words))), int(port, 16)


def _read(path: str) -> str:
    return os.fsdecode(Path(path).read_bytes()) if Path(path).exists() else ""
