"""The ecosystem check can fail: here it is given programs that differ when they are watched, or have a fault."""

import subprocess
import sys

import pytest
import yaml
from support import PATIENCE, ROOT

TRAINS = """
import os, sys, torch
is_watched = any(name.startswith("HARNESS") for name in os.environ)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    if sys.argv[1] != "faulty":
        optimizer.zero_grad()
    loss = (model(torch.randn(8, 4)) - 1).square().mean()
    loss.backward()
    if sys.argv[1] == "nudged" and is_watched and step == 3:
        model.bias.data = torch.nextafter(model.bias.data, torch.ones(1))
    optimizer.step()
    print(loss.item(), file=sys.stderr)
torch.save(model.state_dict(), "model.pt")
"""
DIFFERS = """
import os, socket, sys, time
is_watched = any(name.startswith("HARNESS") for name in os.environ)
assert [name for _, name in socket.if_nameindex()] == ["lo"] and not os.listdir()
print(time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(is_watched)), "loss", 0.5 + is_watched)
print("one more line" * is_watched, file=sys.stderr)
open("weights", "w").write(time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(is_watched)))
open(f"file{is_watched:d}", "w")
sys.exit(3 * is_watched)
"""


@pytest.fixture
def check(tmp_path):
    def run(*arguments, **rows):
        for row in rows.values():
            row |= {"project": "ours", "environment": "light"}
        (tmp_path / "programs.yaml").write_text(yaml.safe_dump(rows))
        options = [f"--programs={tmp_path / 'programs.yaml'}", f"--out={tmp_path / 'out'}"] if rows else []
        command = [sys.executable, "-m", "ecosystem", *options, *arguments]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
        return done.returncode, done.stdout + done.stderr

    return run


def trains(how, **more):
    return {"command": f"python -c '{TRAINS}' {how}", "probe": True, "weights": ["model.pt", "steps"], **more}


def test_one_bit_of_one_weight_is_a_change(check):
    status, text = check(nudged=trains("nudged"))
    assert status == 1
    assert "CHANGED: model.pt/model/data/1 has other weights" in text
    assert "CHANGED: steps/rank0.txt has other weights" in text
    assert "stderr" not in text
    assert "jobs changed:  1 " in text


def test_status_output_and_files_are_compared_and_masks_spare_weights(check):
    status, text = check(differs={"command": f"python -c '{DIFFERS}'", "weights": ["weights"]})
    assert status == 1
    for change in ("exit status 0 became 3", "file0 is missing", "file1 is new", "weights has other weights"):
        assert f"CHANGED: {change}" in text
    assert "'+… loss 1.5'" in text
    assert "'+one more line'" in text


@pytest.mark.slow
def test_a_fault_is_false_until_the_row_gives_its_reason(check, tmp_path):
    status, text = check(faulty=trains("faulty"))
    assert (status, "CHANGED" in text) == (1, False)
    assert "FALSE: fault from update" in text
    assert "false faults:  1 " in text
    first_run = (tmp_path / "out/faulty/alone/status").stat().st_mtime_ns

    declared = [{"guard": "update", "says": "not cleared", "reason": "It never calls zero_grad."}]
    status, text = check(faulty=trains("faulty", true_faults=declared))
    assert status == 0, text
    assert "true fault from update" in text
    assert "real verdicts: 1 of 1" in text
    assert (tmp_path / "out/faulty/alone/status").stat().st_mtime_ns == first_run


def test_a_row_that_proves_nothing_fails(check):
    declared = [{"guard": "update", "says": "not cleared", "reason": "It is not so."}]
    status, text = check(
        fails={"command": "false", "weights": ["model.pt"]},
        empty={"command": "true", "weights": ["model.pt"]},
        wrong={"command": "touch model.pt", "weights": ["model.pt"], "true_faults": declared},
    )
    assert status == 1
    assert "PROBLEM: it exits with status 1 alone" in text
    assert "PROBLEM: it leaves no model.pt" in text
    assert "PROBLEM: the true fault from update was not found" in text
    assert "rows with a problem: 3 " in text


def test_the_list_has_30_programs_from_20_projects(check):
    status, text = check("--list")
    rows = [line.split(maxsplit=2) for line in text.splitlines()]
    assert status == 0
    assert len(rows) >= 30
    assert len({project for _, _, project in rows}) >= 20
    assert {"2023", "2024", "newest"} <= {environment for _, environment, _ in rows}
    assert 'Did you mean "trl-dpo"?' in check("trl-dop")[1]
