"""Each script runs twice: under plain `python` or torchrun, and as a cell. The two must end in the same way."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support import PATIENCE, Harness, free_port, script_scenario, stack

SCRIPTS = Path(__file__).with_name("launches")


class Launch(NamedTuple):
    command: str
    failure: str | None = None  # the exception that ends both, or the guard that finds what a plain run hides
    ranks: int = 0  # under torchrun
    parallel: str = "single"
    precision: str = "fp32"


LAUNCHES = {
    "streams": Launch("streams.py", "ValueError"),
    "no-group": Launch("no_group.py", "ValueError", 2, "ddp"),
    "set-vocabulary": Launch("set_vocabulary.py", "AssertionError", 2, "ddp"),
    "fractional-bucket": Launch("own_zero3.py 230.4", "ValidationError", 2, "zero3"),
    "swallows": Launch("swallows.py", "swallowed_error"),
    "swallows-in-trainer": Launch("swallows_in_trainer.py", "swallowed_error"),
    "swallows-nan": Launch("swallows_nan.py", "non_finite"),
    "exits-early": Launch("exits_early.py", "no_training"),
    "never-steps": Launch("never_steps.py", "no_training"),
    "unseeded-split": Launch("unseeded_split.py", "same_samples", 2, "ddp"),
    "diverges-by-hand": Launch("by_hand.py 1e20", "non_finite"),
    "half-weights": Launch("half_weights.py", "non_finite", precision="fp16"),
    "by-hand": Launch("by_hand.py 0.1"),
    "retries": Launch("retries.py"),
    "predicts": Launch("predicts.py"),
    "tests-for-rank": Launch("tests_for_rank.py"),
    "needs-torchrun": Launch("needs_torchrun.py", ranks=1),
    "two-ranks": Launch("needs_torchrun.py", ranks=2, parallel="ddp"),
    "teacher": Launch("teacher.py"),
    "scaled": Launch("scaled.py", precision="fp16"),
    "adversarial": Launch("adversarial.py"),
    "pooler": Launch("pooler.py"),
}
LONG = (
    "fractional-bucket",
    "half-weights",
    "unseeded-split",
    "swallows-in-trainer",
    "needs-torchrun",
    "no-group",
    "teacher",
)
# Cells that no plain launch stands beside: a command, then precisions and engines.
FURTHER = {
    "whole-bucket": ("own_zero3.py 230", "fp32", "zero3"),
    "config-set-aside": ("own_zero3.py 230.4", "fp32", "single"),
    "weights-cast": ("half_weights.py", "fp32", "single"),
    "plain-module": ("pooler.py", "fp32 bf16", "single zero2"),
}


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    harness = Harness(shutil.copytree(SCRIPTS, tmp_path_factory.mktemp("launches") / "project"))
    cells = {name: (each.command, each.precision, each.parallel) for name, each in LAUNCHES.items()} | FURTHER
    for name, cell in cells.items():
        script_scenario(harness, name, *cell, {"train.max_steps": 8})
    return harness("matrix", *cells, out="out", status=1)


def run_plainly(launch, folder):
    torchrun = ["-m", "torch.distributed.run", f"--nproc_per_node={launch.ranks}", "--master_addr=127.0.0.1"]
    command = [stack().python, *([*torchrun, f"--master_port={free_port()}"] if launch.ranks else [])]
    variables = stack().worker_variables("cpu", (), 1) | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONDONTWRITEBYTECODE": "1"}
    del variables["PYTHONHASHSEED"]
    script, *words = launch.command.split()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
    return subprocess.run([*command, SCRIPTS / script, *words], cwd=folder, env=variables, **pipes)


def said(text):
    return re.findall(r"^says: .*", text, re.M)


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_cell_has_its_verdict(matrix, name):
    cell = matrix.cell(scenario=name)
    assert (cell["failure"] or {}).get("type") == LAUNCHES[name].failure, cell["reason"]
    assert cell["verdict"] == ("unexpected" if cell["failure"] else "passed"), cell["reason"]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG)) for name in LAUNCHES])
@pytest.mark.slow
def test_a_cell_ends_as_the_plain_launch_does_and_computes_the_same_to_the_last_bit(matrix, name, tmp_path):
    plain, cell = run_plainly(LAUNCHES[name], tmp_path), matrix.cell(scenario=name)
    failure = cell["failure"] or {}
    assert bool(plain.returncode) == (failure.get("kind") == "exception"), plain.stdout
    if plain.returncode:
        assert f"{failure['type']}: {failure['message'].splitlines()[0]}" in plain.stdout
    else:
        assert said((matrix.out / cell["dir"] / "logs/rank0.log").read_text()) == said(plain.stdout) != []


def test_every_finding_is_listed_with_the_scripts_own_line(matrix):
    cell = matrix.cell(scenario="swallows-nan")
    assert [(each["guard"], each["level"]) for each in cell["findings"]] == [
        ("non_finite", "fault"),
        ("swallowed_error", "fault"),
    ]
    assert cell["findings"][1]["where"] == "swallows_nan.py:12"
    assert matrix.cell(scenario="no-group")["failure"]["where"] == "no_group.py:6"


@pytest.mark.parametrize(("name", "guard"), [("pooler", "no_gradient"), ("teacher", "frozen_moved")])
def test_an_ordinary_design_is_a_note(matrix, name, guard):
    assert [(each["guard"], each["level"]) for each in matrix.cell(scenario=name)["findings"]] == [(guard, "note")]


@pytest.mark.parametrize(
    ("name", "what"), [("config-set-aside", "deepspeed"), ("weights-cast", "weights"), ("needs-torchrun", "launcher")]
)
def test_a_change_that_could_hide_a_fault_is_recorded_and_shown(matrix, name, what):
    cell = matrix.cell(scenario=name)
    (change,) = [each for each in cell["changes"] if each["what"] == what]
    assert (cell["verdict"], change["from"] != change["to"]) == ("passed", True)
    assert change["warning"] in " ".join(matrix.stdout.split())


def test_a_scripts_own_deepspeed_config_is_used_as_it_is(matrix):
    cell = matrix.cell(scenario="whole-bucket")
    assert (cell["verdict"], cell["observed"]["zero_stage"]) == ("passed", 3)
    assert [each for each in cell["changes"] if "deepspeed" in each["what"]] == []


def test_a_plain_module_with_dropout_is_compared_under_zero_and_in_bf16(matrix):
    cells = [cell for cell in matrix.cells if cell["scenario"] == "plain-module"]
    assert [cell["verdict"] for cell in cells] == ["passed"] * 4, [cell["reason"] for cell in cells]
    assert [cell["guards"]["agreement"] for cell in cells if cell["reference"]] == ["held"] * 3
