"""Takes one job's connections. A read goes on to its server, and a write gets an empty answer that says "OK"."""

import contextlib
import functools
import hashlib
import http.client
import itertools
import re
import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h11

from harness.controller.runner.confine.gateway import rules
from harness.controller.runner.confine.gateway.certificates import Certificates
from harness.controller.runner.confine.gateway.downloads import Answer, Downloads
from harness.controller.runner.confine.gateway.record import Record
from harness.controller.runner.confine.gateway.routes import Route, host_and_port
from harness.protocol.confinement import Confinement, is_among

_ORIGINAL_DESTINATION = 80  # SO_ORIGINAL_DST
_BLOCK = 1 << 18
_SILENCE_SECONDS = 5.0  # after which a client is taken to wait for the server's word
_HTTP = re.compile(rb"[A-Z]{3,9} (/|\w+://|[\w.:\[\]-]+:\d+ )\S* ?HTTP/1|[A-Z]{3,9} /\S*$")
_TLS = b"\x16\x03"
_DNS_PORT = 53
_EMPTY = b"{}"


class Connections:
    def __init__(self, confinement: Confinement, certificates: Certificates, downloads: Downloads) -> None:
        self._hosts, self._record = confinement.hosts, Record(Path(confinement.work))
        self._certificates, self._bundles = certificates, tuple(confinement.bundles)
        # A job that may write to a server must see what it has changed there.
        self._downloads = downloads if confinement.shares_downloads and not confinement.hosts else None
        self._is_genuine = functools.cache(Route.is_genuine)

    def take(self, client: socket.socket) -> None:
        address = client.getsockname()[:2]
        with client, contextlib.suppress(OSError, ValueError, h11.ProtocolError, http.client.HTTPException):
            if client.family == socket.AF_INET:
                port, packed = struct.unpack("!2xH4s8x", client.getsockopt(socket.SOL_IP, _ORIGINAL_DESTINATION, 16))
                address = socket.inet_ntoa(packed), port
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._converse(client, Route(address, address[0].removeprefix("::ffff:"), address[1], self._bundles))

    def _converse(self, client: socket.socket, route: Route) -> None:
        client.settimeout(_SILENCE_SECONDS)
        try:
            if not route.is_secure and client.recv(2, socket.MSG_PEEK) == _TLS:
                secured, route = self._secured(client, route)
                with secured:
                    return self._converse(secured, route)
            if not (first := client.recv(_BLOCK)):
                return None  # it only tried the port
        except TimeoutError:
            first = b""
        client.settimeout(None)
        return self._speak_http(client, route, first) if _HTTP.match(first) else self._take_raw(client, route, first)

    def _secured(self, client: socket.socket, route: Route) -> tuple[ssl.SSLSocket, Route]:
        found: list[Route] = []

        def choose(secured: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> int | None:
            named = replace(route, host=name or route.host, is_secure=True)
            try:
                found.append(replace(named, verifies=self._is_genuine(named)))
            except OSError:
                client.shutdown(socket.SHUT_RDWR)
                return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
            secured.context = self._certificates.for_job(named.host, found[0].verifies)
            return None

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose
        client.settimeout(None)
        try:
            return context.wrap_socket(client.dup(), server_side=True), found[0]
        except ssl.SSLError:
            if found:  # it may have certificates of its own, under which the real server would pass
                self._record.add_held("TLS", str(found[0]))
            raise

    def _speak_http(self, client: socket.socket, route: Route, first: bytes) -> None:
        talk = h11.Connection(h11.SERVER, max_incomplete_event_size=_BLOCK)
        talk.receive_data(first)
        while isinstance(request := _next(talk, client), h11.Request):
            if request.method == b"CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                host, port = host_and_port(request.target.decode(), 443)
                headers = tuple((name.decode(), value.decode("latin-1")) for name, value in request.headers.raw_items())
                return self._converse(client, replace(route, host=host, port=port, tunnel=headers))
            if talk.they_are_waiting_for_100_continue:
                _send(talk, client, h11.InformationalResponse(status_code=100, headers=[]))
            with contextlib.closing(self._answer(request, _body(talk, client), route)) as answer:
                for piece in answer:
                    _send(talk, client, h11.Data(data=piece) if isinstance(piece, bytes) else piece)
            _send(talk, client, h11.EndOfMessage())
            if talk.our_state is not h11.DONE or talk.their_state is not h11.DONE:
                break
            talk.start_next_cycle()
        return None

    def _answer(self, request: h11.Request, body: Iterator[bytes], route: Route) -> Answer:
        headers, start = dict(request.headers), next(body, b"")
        host, port = host_and_port(headers.get(b"host", b"").decode() or str(route), 443 if route.is_secure else 80)
        named = replace(route, host=host, port=port)
        fresh = _forwarded(request, itertools.chain([start], body), route)
        if rules.is_read(request, start):
            if self._downloads and request.method == b"GET":
                target = request.target.partition(b"?")[0] if rules.is_signed(request) else request.target
                key = (str(named), target, *map(headers.get, (b"range", b"authorization", b"cookie", b"accept")))
                fresh = self._downloads.shared(key, self, fresh)
            yield from self._noted(fresh)
        elif is_among(host, port, self._hosts) or (self._hosts and rules.is_signed(request)):
            yield from fresh
        else:
            kind = "WebSocket" if b"upgrade" in headers else request.method.decode()
            self._record.add_held(kind, str(named), request.target.partition(b"?")[0])
            for _ in body:
                pass
            fields = {"Content-Type": "application/json", "Content-Length": str(len(_EMPTY)), "ETag": '"0"'}
            yield h11.Response(status_code=200, reason="OK", headers=list(fields.items()))
            yield _EMPTY

    def _noted(self, answer: Answer) -> Answer:
        digest, size, status = hashlib.sha256(), 0, None
        with contextlib.closing(answer):
            for piece in answer:
                if isinstance(piece, bytes):
                    digest.update(piece)
                    size += len(piece)
                else:
                    status = piece.status_code
                yield piece
        if size and status == 200:
            self._record.add_download(digest.hexdigest(), size)

    def _take_raw(self, client: socket.socket, route: Route, first: bytes) -> None:
        """Of another protocol nothing tells a read from a write."""
        if not route.is_secure and (route.port == _DNS_PORT or self._is_allowed(route)):
            with route.connect() as server:
                server.sendall(first)
                threading.Thread(target=_pump, args=(client, server), daemon=True).start()
                _pump(server, client)
            return
        self._record.add_held("TLS" if route.is_secure else "TCP", str(route))
        client.shutdown(socket.SHUT_WR)  # so a client that waits for an answer fails, and one that only sends goes on
        while client.recv(_BLOCK):
            pass

    def _is_allowed(self, route: Route) -> bool:
        """Such a connection tells only an address."""
        for host, port in (host_and_port(each, route.port) for each in self._hosts):
            with contextlib.suppress(OSError):
                if port == route.port and route.host in (host, *socket.gethostbyname_ex(host)[2]):
                    return True
        return False


def _forwarded(request: h11.Request, body: Iterator[bytes], route: Route) -> Answer:
    """Uncompressed, so that a download can be known again in its file."""
    headers = [each for each in request.headers.raw_items() if each[0].lower() not in (b"accept-encoding", b"expect")]
    headers += [(b"Accept-Encoding", b"identity")] + [(b"Host", str(route).encode())] * (
        b"host" not in dict(request.headers)
    )
    talk = h11.Connection(h11.CLIENT, max_incomplete_event_size=_BLOCK)
    with route.connect() as server:
        _send(talk, server, h11.Request(method=request.method, target=request.target, headers=headers))
        for piece in filter(None, body):
            _send(talk, server, h11.Data(data=piece))
        _send(talk, server, h11.EndOfMessage())
        while not isinstance(head := _next(talk, server), h11.Response):
            if not isinstance(head, h11.InformationalResponse):
                raise ConnectionError("the server gave no answer")
        yield h11.Response(status_code=head.status_code, reason=head.reason, headers=head.headers)
        yield from _body(talk, server)


def _next(talk: h11.Connection, peer: socket.socket) -> object:
    while (event := talk.next_event()) is h11.NEED_DATA:
        talk.receive_data(peer.recv(_BLOCK))
    return event


def _body(talk: h11.Connection, peer: socket.socket) -> Iterator[bytes]:
    while isinstance(event := _next(talk, peer), h11.Data):
        yield bytes(event.data)


def _send(talk: h11.Connection, peer: socket.socket, event: h11.Event) -> None:
    peer.sendall(talk.send(event) or b"")


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(_BLOCK):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
