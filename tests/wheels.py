"""Wheels of one module each, in a folder that is also a page of a package index."""

import functools
import http.server
import os
import ssl
import sys
import threading
import zipfile
from pathlib import Path

import trustme

PYTHON = "{}.{}".format(*sys.version_info)
TORCH = "class zeros:\n    def __init__(self, size): ...\n    def numpy(self): ..."  # all that a check of imports needs


def wheel(folder, name, version, requires=(), extra=(), code="", day=None):
    """`day` is its date of upload."""
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}.py": f"version = {version!r}\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **dict.fromkeys(extra, ""),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
    page, dated = folder / "index.html", f' data-upload-time="{day}T12:00:00Z"' if day else ""
    links = page.read_text().splitlines() if page.exists() else []
    links = [link for link in links if f'"{path.name}"' not in link]
    page.write_text("\n".join([*links, f'<a href="{path.name}"{dated}>{path.name}</a>']))
    return path


def variables(cache, index):
    """For a cache and an index of the test's own, and the test's own Python."""
    return {
        "HARNESS_CACHE": str(cache),
        "PATH": os.pathsep.join([str(Path(sys.executable).resolve().parent), os.environ["PATH"]]),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_FIND_LINKS": "",
    }


class TorchIndex(http.server.ThreadingHTTPServer):
    """A proxy on loopback that answers for PyTorch's own index, from `folder`. With no `whl` there, it is cut off."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(_Tunnel, directory=folder))
        self.folder, self.tls = folder, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        folder.mkdir()
        authority = trustme.CA()
        authority.issue_cert("*.pytorch.org").configure_cert(self.tls)
        authority.cert_pem.write_to_path(folder / "certificate")
        self.variables = dict.fromkeys(["HTTPS_PROXY", "https_proxy"], f"http://127.0.0.1:{self.server_port}")
        self.variables |= {"SSL_CERT_FILE": str(folder / "certificate"), "UV_HTTP_RETRIES": "0"}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Tunnel(http.server.SimpleHTTPRequestHandler):
    def do_CONNECT(self):
        if not (self.server.folder / "whl").exists():
            self.send_error(502)
            return
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inside:
            _Tunnel(inside, self.client_address, self.server, directory=self.directory)

    def log_message(self, *_):
        pass
