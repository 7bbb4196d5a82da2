"""Where a job's connection was going, and so where the gateway goes in its place."""

import http.client
import socket
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from harness.controller.runner.confine.gateway.certificates import for_server

_CONNECT_SECONDS = 30.0


@dataclass(frozen=True)
class Route:
    address: tuple[str, int]  # that the job called: a server's, or a proxy's
    host: str  # the server's name, as far as the job has told it
    port: int
    bundles: tuple[str, ...]  # of the certificates that the user trusts
    tunnel: tuple[tuple[str, str], ...] | None = None  # the headers with which it asked a proxy for one
    is_secure: bool = False
    verifies: bool = True

    def __str__(self) -> str:
        return self.host if self.port in (80, 443) else f"{self.host}:{self.port}"

    def connect(self) -> socket.socket:
        connection = http.client.HTTPConnection(*self.address, timeout=_CONNECT_SECONDS)
        if self.tunnel is not None:
            connection.set_tunnel(self.host, self.port, dict(self.tunnel))
        connection.connect()
        made: socket.socket = connection.sock
        if self.is_secure:
            made = for_server(self.bundles, self.verifies).wrap_socket(made, server_hostname=self.host)
        made.settimeout(None)  # how long to wait is the job's own choice
        return made

    def is_genuine(self) -> bool:
        """Raises where the server cannot be reached, so that the job learns that while it connects."""
        try:
            self.connect().close()
        except ssl.SSLCertVerificationError:
            return False
        return True


def host_and_port(text: str, usual_port: int) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    return parts.hostname or "", parts.port or usual_port
