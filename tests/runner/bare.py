"""A job with no framework, and the patch that lets it go without. A cell of it starts in a tenth of a second."""

import os
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

from harness.protocol import events
from harness.protocol.observed import Observed


def before_imports():
    sys.modules["harness.runtime.process.rank.torch.session"] = types.SimpleNamespace(
        begin=observe, end=lambda job: None
    )


def observe(job):
    dtype = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}[job.config.precision.dtype]
    job.events.emit(
        events.Observed(Observed(dtype, device="cpu", parallel=job.config.parallel.engine, ranks=job.ranks))
    )


def main(job):
    """The fault comes in the fp16 cells, unless the test has called it off."""
    job.record(found=sorted(entry.name for entry in job.out.glob("left*")))
    if job.config.precision.dtype == "fp16" and "HEALED" not in os.environ:
        globals()[job.config.fault](job)


def none(job):
    pass


def raises(job):
    return 1 / 0


def stay(job):
    """Deaf to signals, with a child in a session of its own, until the test makes the file `go`."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    print("first attempt")
    job.record(half_run=True)
    (job.out / "left-behind").touch()
    (job.out / "pids.partial").write_text(f"{os.getpid()} {os.getppid()} {child.pid}")
    (job.out / "pids.partial").rename(job.out / "pids")
    while not (job.out / "go").exists():
        time.sleep(0.02)


def kill_group(job):
    os.killpg(0, signal.SIGTERM)


def flood(job):
    print("the beginning")
    block = (bytes(range(256)) * 4096)[:1_000_000]
    for _ in range(1000):
        sys.stdout.buffer.write(block)
    print("\nthe end")
    raise ValueError("\0\x1b\udcff<" * 2_500_000 + " and its last words")


def fill_scratch(job):
    fill(job.scratch / "big")


def fill_folder(job):
    fill(job.out / "big")


def fill(path):
    with path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def leak(job):
    """Shows what it was given in every way it can, and writes it to a file of its own."""
    given = {**job.config.trainer, **{name: os.environ[name] for name in job.config.variables}}
    Path("given.txt").write_text(repr(given).encode().hex())  # or the redactor would reach that too
    print(given)
    for character in os.environ["HF_TOKEN"]:
        os.write(2, character.encode())
        time.sleep(0.002)
    job.note(str(given))
    job.record(given=given)
    raise ValueError(given)


def leak_own(job):
    """Secrets that the harness was never given: the job finds them in its files."""
    own = dict(line.split("=") for line in Path("elsewhere/settings").read_text().split())
    os.environ.update(own)
    print("no login with", *own.values(), Path("elsewhere/key").read_text())
    job.record(shown=" ".join(own.values()), api_key="k3y")
    raise ValueError(f"{own} {job.config.trainer} {Path('elsewhere/key').read_text()}")
