"""Whatever a cell's processes listen on is loopback: stores, gloo and launchers."""

import array
import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from support import ALONE, ROOT, stack

ERNIE = "ernie-tiny variant=default image=host precision=fp32 parallel=ddp train.max_steps=2"
LORA = "lora variant=default image=host precision=fp32 parallel=ddp train.max_steps=2"
LISTEN = "0A"
SCRIPT = "matrix precision=fp32 parallel=ddp"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def addresses_of(process):
    """All that it and its descendants listen on while it runs, in whichever network namespace."""
    seen = set()
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            said = process.communicate(timeout=0.1)
            assert process.returncode == 0, said
            return seen
        for member in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(OSError):  # it has ended, or closed a file
                seen.update(listening(Path("/proc", str(member.pid))))


def listening(process):
    """From its own table, since ss and psutil show only the caller's network namespace."""
    sockets = {str(link.readlink()) for link in (process / "fd").iterdir()}
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        for row in map(str.split, (process / "net" / table).read_text().splitlines()[1:]):
            if row[3] == LISTEN and f"socket:[{row[9]}]" in sockets:
                words = array.array("I", bytes.fromhex(row[1].partition(":")[0]))
                words.byteswap()
                yield socket.inet_ntop(family, words.tobytes())


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("paddle", f"run {ERNIE} stack=paddle"),
        ("paddle-2023", f"run {ERNIE} stack=paddle-2023"),
        slow("paddle", f"matrix {ERNIE} stack=paddle"),
        slow("paddle", f"{SCRIPT} -- python paddled.py"),
        slow("torch", f"{SCRIPT} --cold -- python plain.py"),
        slow("torch", f"{SCRIPT} -- bash launches.sh"),
        slow("torch-2024", f"run {LORA} stack=torch-2024"),
    ],
)
@pytest.mark.slow
def test_two_ranks_listen_on_loopback_alone(harness, name, command):
    shutil.copytree(ROOT / "tests/script/commands", harness.folder, dirs_exist_ok=True)
    path = {"PATH": os.pathsep.join([str(Path(stack(name).python).parent), os.environ["PATH"]])}
    with harness.start(*command.split(), env=ALONE | path) as process:
        assert addresses_of(process) == {"127.0.0.1"}
