"""A project whose cells cost almost nothing, and the means to put it in harm's way."""

import base64
import contextlib
import functools
import http.server
import json
import os
import shlex
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import psutil
import wheels
import yaml
from support import ALONE, PATIENCE, ROOT, Harness, require, wait_until

# One at a time, so that the cell with the fault has one before it and one after.
THREE = ("matrix", "bare", "precision=fp32,fp16,bf16", "--jobs", "1")


class Bare(Harness):
    """The scenario of runner/bare.py, on a stack of one tiny package from an index on loopback."""

    def __init__(self, folder, index):
        super().__init__(folder)
        self.index, self.mark = index, uuid.uuid4().hex
        self.env = wheels.variables(folder / "cache", index.url) | {"TEST_MARK": self.mark, "UV_HTTP_RETRIES": "0"}
        self.env |= ALONE
        config = {"fault": "none", "variables": [], "patches": ["bare"], "guards": {"agreement": False}}
        scenario = {"format": 1, "summary": "Goes wrong", "framework": "torch", "config": config}
        scenario["matrix"] = {"base": {"stack": "bare"}}
        self.write("scenarios/bare/scenario.yaml", yaml.safe_dump(scenario))
        for name in ("job.py", "cases/bare.py"):
            self.write(f"scenarios/bare/{name}", (ROOT / "tests/runner/bare.py").read_text())
        self.write("conf/stack/bare.yaml", f'python: "{wheels.PYTHON}"\nrequirements: [helper]\n')
        self("lock", "bare", status=0)

    def start(self, *arguments, out=None, env=None):
        return super().start(*arguments, out=out, env=self.env | (env or {}))

    @contextlib.contextmanager
    def staying(self, out, *words):
        """Three cells, the second of which stays. Gives the controller, and that cell's folder."""
        with self.start(*THREE, "fault=stay", *words, out=out) as controller:
            try:
                wait_until(lambda: list(out.glob("cells/*/pids")) or controller.poll() is not None)
                assert controller.poll() is None, controller.stderr.read()
                yield controller, next(out.glob("cells/*/pids")).parent
            finally:
                controller.kill()

    def unshared(self, namespaces, script, env=None):
        """Runs a shell script, which may call `harness`, in namespaces of its own."""
        command = ["unshare", "--map-root-user", *namespaces]
        require(subprocess.run([*command, "true"], capture_output=True).returncode == 0, "user namespaces")
        prelude = f'harness() {{ {shlex.quote(sys.executable)} -m harness "$@"; echo "status $?"; }}\n'
        variables = os.environ | self.env | (env or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
        return subprocess.run([*command, "sh", "-c", prelude + script], cwd=self.folder, env=variables, **pipes).stdout

    def processes(self):
        """All that this project's commands have started, wherever they have gone since."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                found += [process] * (process.environ().get("TEST_MARK") == self.mark)
        return found

    def require_nothing_left(self):
        wait_until(lambda: not self.processes(), seconds=60)


class Index(http.server.ThreadingHTTPServer):
    """Serves a folder on loopback. What is under /private needs the password. It stalls unless `flowing` is set."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, directory=folder))
        self.folder, self.url, self.password = folder, f"http://127.0.0.1:{self.server_port}", "swordfish-4711"
        self.asked, self.flowing = threading.Event(), threading.Event()
        self.flowing.set()
        wheels.wheel(folder / "helper", "helper", "1.0")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A client that was killed."""


class _Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.asked.set()
        self.server.flowing.wait()
        expected = "Basic " + base64.b64encode(f"ada:{self.server.password}".encode()).decode()
        if self.path.startswith("/private") and self.headers["Authorization"] != expected:
            return self.send_error(401)
        return super().send_head()

    def log_message(self, *_):
        pass


def cells_in(out):
    return json.loads(Path(out, "results.json").read_text())["cells"]


def verdicts_in(out):
    return [cell["verdict"] for cell in cells_in(out)]


def take_given(project, out):
    """What the fault `leak` wrote. A confined cell has that file among its results."""
    (file,) = [*out.rglob("given.txt"), *project.folder.glob("given.txt")]
    text = bytes.fromhex(file.read_text()).decode()
    file.unlink()
    return text


def files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
