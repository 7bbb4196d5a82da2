"""Every guard sees a loop that is written by hand as it sees a Trainer."""

import shutil
from pathlib import Path

import pytest
from support import Harness, script_scenario

# The script's arguments, then the guard, and the cell's precision and engines.
FAULTS = {
    "keeps-overflowing": ("skipped_steps", "fp16", "single"),
    "no-ddp": ("rank_drift", "fp32", "ddp"),
    "off-by-two-percent dropout": ("agreement", "fp32", "single ddp"),
}
# The guards' own examples have the other faults.
LOOK = [
    *("non_finite", "zero_loss", "no_gradient", "unmoved", "frozen_moved", "no_labels", "end_of_text", "rank_drift"),
    *("same_samples", "reload", "agreement"),
]
HEALTHY = {"none dropout": ("fp32", "single ddp"), "resumes": ("fp32", "single")}


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("loops"))
    shutil.copy(Path(__file__).with_name("loop.py"), harness.folder)
    for words, row in (FAULTS | HEALTHY).items():
        script_scenario(harness, words.split()[0], f"loop.py {words}", *row[-2:])
    return harness("matrix", *(words.split()[0] for words in FAULTS | HEALTHY), out="out", status=1)


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_trips_its_guard(matrix, words):
    guard, _, engines = FAULTS[words]
    cell = matrix.cell(scenario=words.split()[0], parallel=engines.split()[-1])
    assert (cell["verdict"], (cell["failure"] or {}).get("type")) == ("unexpected", guard), cell["reason"]
    assert guard == "agreement" or cell["failure"]["where"].startswith("loop.py:")


def test_in_a_healthy_loop_every_guard_looks_and_holds(matrix):
    cell = matrix.cell(scenario="none", parallel="ddp")
    assert (cell["verdict"], cell["findings"], cell["observed"]["loop"]) == ("passed", [], "torch")
    assert {cell["guards"][guard] for guard in LOOK} == {"held"}
    assert [name for name, state in cell["guards"].items() if state.startswith("not checked")] == []
    assert cell["metrics"]["step"] == [1, 2, 3, 4, 5, 6]
    resumed = matrix.cell(scenario="resumes")
    assert (resumed["verdict"], resumed["guards"]["resume"]) == ("passed", "held")
