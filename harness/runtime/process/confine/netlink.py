"""What `ip` and `nft` would tell the kernel. A stack or an image may have neither program.

The numbers are those of Linux's rtnetlink.h and nf_tables.h.
"""

from __future__ import annotations

import os
import socket
import struct
from typing import Sequence

_ROUTING, _FILTERING = 0, 12
_REQUEST, _ANSWER, _CREATE = 0x1, 0x4, 0x400
_NESTED = 0x8000
_LOOPBACK = 1  # its index
_NAME = b"harness\0"


def start_loopback() -> None:
    """ip link set lo up"""
    _send(_ROUTING, [_message(16, struct.pack("=BxHiII", 0, 0, _LOOPBACK, 1, 1))])


def add_address(interface: str, address: str) -> None:
    """ip address add ADDRESS dev lo label INTERFACE"""
    fields = _field(2, socket.inet_aton(address)) + _field(3, os.fsencode(interface) + b"\0")
    _send(_ROUTING, [_message(20, struct.pack("=4BI", socket.AF_INET, 32, 0, 0, _LOOPBACK) + fields, _CREATE)])


def make_all_local(source: str) -> None:
    """ip route add local default dev lo src SOURCE"""
    head = struct.pack("=8BI", socket.AF_INET, 0, 0, 0, 255, 4, 254, 2, 0)
    fields = _field(4, struct.pack("=I", _LOOPBACK)) + _field(7, socket.inet_aton(source))
    _send(_ROUTING, [_message(24, head + fields, _CREATE)])


def redirect(port: int, but: Sequence[str]) -> None:
    """In a chain of `type nat hook output`: meta l4proto tcp ip daddr != {127.0.0.0/8, BUT} redirect to PORT"""
    rule = [_step("meta", _number(1, 1), _number(2, 16)), _compare(bytes([socket.IPPROTO_TCP]), is_equal=True)]
    for start in (b"\x7f", *map(socket.inet_aton, but)):
        rule += [_step("payload", _number(1, 1), _number(2, 1), _number(3, 16), _number(4, len(start)))]
        rule += [_compare(start, is_equal=False)]
    rule += [_step("immediate", _number(1, 1), _nest(2, _field(1, struct.pack("!H", port))))]
    rule += [_step("redir", _number(1, 1))]
    table = struct.pack("!BBH", socket.AF_INET, 0, 0) + _field(1, _NAME)
    chain = _field(3, _NAME) + _nest(4, _number(1, 3), _number(2, -100)) + _field(7, b"nat\0")
    parts = {0xA00: b"", 0xA03: chain, 0xA06: _field(2, _NAME) + _nest(4, *rule)}
    begin, end = (_header(kind, struct.pack("!BBH", 0, 0, 10), _REQUEST) for kind in (16, 17))
    _send(_FILTERING, [_message(kind, table + part, _CREATE) for kind, part in parts.items()], begin, end)


def _compare(value: bytes, is_equal: bool) -> bytes:
    return _step("cmp", _number(1, 1), _number(2, int(not is_equal)), _nest(3, _field(1, value)))


def _step(name: str, *fields: bytes) -> bytes:
    return _nest(1, _field(1, name.encode() + b"\0"), _nest(2, *fields))


def _number(kind: int, value: int) -> bytes:
    return _field(kind, struct.pack("!i", value))


def _nest(kind: int, *fields: bytes) -> bytes:
    return _field(kind | _NESTED, b"".join(fields))


def _field(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _message(kind: int, body: bytes, flags: int = 0) -> bytes:
    return _header(kind, body, _REQUEST | _ANSWER | flags)


def _header(kind: int, body: bytes, flags: int) -> bytes:
    return struct.pack("=IHHII", 16 + len(body), kind, flags, 0, 0) + body


def _send(family: int, messages: list[bytes], begin: bytes = b"", end: bytes = b"") -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, family) as line:
        line.send(b"".join([begin, *messages, end]))
        for _ in messages:
            if error := -struct.unpack_from("=i", line.recv(1 << 16), 16)[0]:
                raise OSError(error, os.strerror(error))
