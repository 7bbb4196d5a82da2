"""Mock services, which note what reaches them. As a script, it serves them in a new network around a command."""

import hashlib
import http.server
import json
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import trustme

from harness.runtime.process.confine import netlink

FAR = "198.51.100.7"  # stands for another machine
NAME = "hub.test"
WEIGHTS = bytes(range(256)) * 4096
COMMIT = "c0ffee" * 6 + "abcd"


class Web(http.server.BaseHTTPRequestHandler):
    """A hub with one model, a server of any file, and a proxy."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.note(f"{self.command} {self.path} {body.decode(errors='replace')}".strip())
        content = b'{"id": 7}' if body else b"a,b\n1,2\n" if self.path.endswith(".csv") else WEIGHTS
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def do_CONNECT(self):
        self.server.note(f"CONNECT {self.path}")
        with socket.create_connection((FAR, 443)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (ready := select.select([server, self.connection], [], [])[0][0]).recv(65536):
                (self.connection if ready is server else server).sendall(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Raw(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.note(f"RAW {self.request.recv(100).decode()}")
        self.request.sendall(b"thanks")


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        question, line = self.request
        is_known = b"\3hub\4test\0\0\1" in question
        found = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(FAR) if is_known else b""
        head = question[:2] + b"\x81\x80\0\1\0" + bytes([is_known]) + bytes(4)
        line.sendto(head + question[12:] + found, self.client_address)


def serve(kind, address, handler, note, authority=None):
    server = kind(address, handler)
    server.note, server.daemon_threads, server.handle_error = note, True, lambda *_: None
    if authority:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(NAME, "localhost").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main(folder, *command):
    netlink.start_loopback()
    netlink.make_all_local("127.0.0.1")
    (folder / "resolv.conf").write_text(f"nameserver {FAR}\n")
    subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "services", "/var/lib"], check=True)
    authority, seen, tcp = trustme.CA(), [], socketserver.ThreadingTCPServer
    authority.cert_pem.write_to_path(folder / "authority.pem")
    for host in (FAR, "127.0.0.1"):
        serve(tcp, (host, 5000), Web, seen.append)
        serve(tcp, (host, 2003), Raw, seen.append)
    serve(tcp, (FAR, 443), Web, seen.append, authority)
    serve(tcp, (FAR, 8443), Web, seen.append, trustme.CA())
    serve(socketserver.ThreadingUDPServer, (FAR, 53), Names, None)
    serve(socketserver.ThreadingUnixStreamServer, "/var/lib/tracker.socket", Raw, seen.append)
    subprocess.run(command)
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
