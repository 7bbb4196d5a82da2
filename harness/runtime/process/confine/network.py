"""A job's own network. It has only loopback, and every connection that would leave the job ends at the gateway.

The sockets that take those connections are made here, and handed to the gateway, which is in the real network.
"""

from __future__ import annotations

import array
import contextlib
import importlib.util
import json
import os
import socket
import sys
from dataclasses import asdict
from pathlib import Path

from harness.protocol.confinement import BUNDLE_VARIABLES, LONGEST_MESSAGE, Confinement, Machine
from harness.runtime.process.confine import kernel, netlink
from harness.runtime.process.confine.folders import short_path

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


def call_gateway(path: str, confinement: Confinement) -> tuple[socket.socket, Machine]:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.connect(short_path(path))
    line.send(json.dumps(asdict(confinement)).encode())
    if not (answer := line.recv(LONGEST_MESSAGE)):
        raise ConnectionError("the gateway has ended")
    return line, Machine(*json.loads(answer))


def build(machine: Machine) -> list[socket.socket]:
    """In the new namespace. Ranks reach each other under the machine's own addresses and interface names."""
    for interface, address in machine.addresses:
        netlink.add_address(interface, address)
    own = [address for _, address in machine.addresses]
    netlink.make_all_local(next(iter(own), "127.0.0.1"))
    sockets = []
    for kind, places in (
        (socket.SOCK_STREAM, machine.servers),
        (socket.SOCK_DGRAM, [(address, 53) for address in machine.name_servers]),
    ):
        for address, port in places:
            with contextlib.suppress(OSError):  # another of them has the port for every address
                sockets.append(_bound(kind, address, port))
    sockets.append(_bound(socket.SOCK_STREAM, "127.0.0.1", 0))
    netlink.redirect(sockets[-1].getsockname()[1], but=own)
    return sockets


def hand_over(line: socket.socket, sockets: list[socket.socket]) -> None:
    with line:
        for each in sockets:
            with each:
                line.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [each.fileno()]))])


def cover(machine: Machine, certificate: Path) -> None:
    """In the view. Only the gateway's certificate is of use there, and a service's socket would lead around it."""
    certificate.write_text(machine.certificate)
    certifi = importlib.util.find_spec("certifi")
    own = [str(Path(certifi.origin).with_name("cacert.pem"))] if certifi and certifi.origin else []
    for bundle in filter(os.path.exists, [*_SYSTEM_BUNDLES, *own]):
        kernel.bind(str(certificate), bundle, read_only=True)
    for path in machine.sockets:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            # Through an overlay, it does not answer anyway.
            if Path(path).is_socket() and os.statvfs(path).f_flag & os.ST_RDONLY:
                kernel.bind(os.devnull, path, read_only=True)


def trust(certificate: Path) -> None:
    os.environ.update(dict.fromkeys(BUNDLE_VARIABLES, str(certificate)))
    # aiohttp reads the certificates as it is imported, which a warm parent has done.
    for value in getattr(sys.modules.get("aiohttp.connector"), "__dict__", {}).values():
        if isinstance(value, sys.modules["ssl"].SSLContext):
            value.load_verify_locations(certificate)


def _bound(kind: int, address: str, port: int) -> socket.socket:
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    made.bind((address, port))
    if kind == socket.SOCK_STREAM:
        made.listen(socket.SOMAXCONN)
    return made
