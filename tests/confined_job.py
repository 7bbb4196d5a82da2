"""A job with no framework, which runs the commands that a test gives it."""

import os
import shlex
import subprocess
import sys
import tempfile
from multiprocessing.connection import Listener
from pathlib import Path

from harness.runtime.process.confine.enter import allow
from harness.runtime.process.confine.files import Files
from harness.runtime.process.confine.folders import point
from harness.runtime.watch.exchange import Exchange


def gather(exchange, item):
    exchange.post([item])
    return exchange.next_round(wait=True)


def main(job):
    here, meeting, files = Path.cwd(), Exchange(job.scratch / "meeting", job.rank, job.ranks), Files(job.spec)
    allow(job.spec, job.config.get("allowed_later", ()))  # as run_script does
    hid = [files.hide(name, "checkpoint-*") for name in ("out", "open")]
    Path(here, f"rank{job.rank}.txt").write_text("written")
    views = gather(meeting, (hid, [Path("/proc/self/ns", kind).stat().st_ino for kind in ("mnt", "net")]))
    if job.is_main:
        assert all(view == views[0] and Path(here, f"rank{rank}.txt").exists() for rank, view in enumerate(views))
        point(job.out / "checkpoints", files.stored("out"))
        with Listener(family="AF_UNIX"):  # as a loader's worker makes one
            Path("data/moved").rename("data/renamed")
            Path(tempfile.mkstemp()[1]).replace("temporary.txt")
        variables = os.environ | {"HERE": str(here), "CELL": str(job.out)}
        prelude = f'python() {{ {shlex.quote(sys.executable)} -c "$@"; }}; '
        script = Path(job.config.commands).read_text().splitlines()
        failed = [line for line in script if subprocess.run(prelude + line, shell=True, env=variables).returncode]
        job.record(hid=hid, failed=failed, uid=os.getuid())
    gather(meeting, None)
