"""A cell has as many ranks as its launcher asks for, or says why not."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ALONE, PATIENCE, require

from harness.controller.runner import memory
from harness.protocol.command import parse


@pytest.mark.parametrize(
    ("launcher", "ranks"),
    [
        ("torchrun --nproc_per_node 4", 4),
        ("torchrun --standalone --nproc-per-node=4 --nnodes=2:8", 8),
        ("python -m torch.distributed.launch --nproc 3", 3),
        ("torchrun --nproc_per_node gpu --nnodes 2", None),
        ("torchrun --nproc_per_node {ranks}", None),
        ("accelerate launch --multi_gpu --num_machines 2 --num_processes 16", 16),
        ("accelerate launch --config_file four.yaml", 4),
        ("accelerate launch --config_file=six.json", 6),
        ("accelerate launch --config_file four.yaml --num_processes 3", 3),
        ("accelerate launch", 5),
        ("deepspeed --num_gpus=4 --num_nodes 2", 8),
        ("deepspeed --include localhost:0,1,3 --master_port 29501", 3),
        ("deepspeed -i node1:0,1@node2:2,3", 4),
        ("python -m paddle.distributed.launch --gpus 0,1,2,3", 4),
        ("python -m paddle.distributed.launch --devices=0", 1),
        ("python", None),
    ],
)
def test_each_launchers_count_is_read(harness, monkeypatch, launcher, ranks):
    harness.write("four.yaml", "mixed_precision: bf16\nnum_processes: 4\n")
    harness.write("six.json", json.dumps({"num_machines": 1, "num_processes": 6}))
    harness.write("accelerate/default_config.yaml", "num_processes: 5\n")
    monkeypatch.setenv("HF_HOME", str(harness.folder))
    monkeypatch.chdir(harness.folder)
    entry = parse([*launcher.split(), "train.py", "--num_gpus", "7"])
    assert (entry.target, entry.ranks) == ("train.py", ranks)


def test_only_a_launcher_drops_two_dashes_after_the_script():
    assert parse(["torchrun", "-m", "package", "--", "--flag", "--"]).arguments == ("--flag", "--")
    assert parse(["python", "-m", "package", "--", "--flag"]).arguments == ("--", "--flag")


@pytest.mark.slow
def test_ranks_that_memory_cannot_hold_are_halved_and_the_cell_says_so(harness, monkeypatch):
    """Sixteen are too many from the start, and eight or four once each has taken its memory."""
    require(memory.has_means(), "a memory cgroup")
    shutil.copytree(Path(__file__).with_name("commands"), harness.folder, dirs_exist_ok=True)
    harness.write(
        "large.py", "import time, plain\nheld = [time.sleep(0.1) or b'x' * 10**7 for _ in range(150)]\nplain.main()"
    )
    monkeypatch.setenv(*next(iter(ALONE.items())))
    keys = ["stack=torch", "precision=fp32", "parallel=ddp", "guards.agreement=false", "--out=out"]
    command = [sys.executable, "-m", "harness", "matrix", *keys, "--", sys.executable, "-m", "torch.distributed.run"]
    with memory.limited(7000) as prefix:
        words = [*prefix, *command, "--nproc_per_node=16", "large.py"]
        done = subprocess.run(words, cwd=harness.folder, capture_output=True, text=True, timeout=PATIENCE)
    (cell,) = json.loads((harness.folder / "out/results.json").read_text())["cells"]
    assert (cell["verdict"], cell["observed"]["ranks"]) == ("passed", 2), done.stdout
    assert "asks for 16 ranks, but this machine lacks the memory for them. It ran on 2" in done.stdout
