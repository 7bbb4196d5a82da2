"""Jobs that divide their work among the ranks in other ways than DistributedDataParallel get no fault."""

import shutil
from pathlib import Path

import pytest
from support import Harness, script_scenario, selected

# Each with the guards that give a note, and the states that show that it was understood.
DESIGNS = {
    "sharded_scaler": ([], {"skipped_steps": "held"}),
    "pipeline": ([], {"rank_drift": "not needed", "same_samples": "not checked", "zero_loss": "held"}),
    "tensor_parallel_under_fsdp": ([], {"rank_drift": "not needed", "same_samples": "not checked"}),
    "gradients_kept_apart": ([], {"no_gradient": "held", "unmoved": "held"}),
    "averaged_by_hand": (["rank_drift"], {}),
    "averaged_by_torch": (["rank_drift"], {}),
}


@pytest.fixture(scope="module")
def matrix(request, tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("parallel"))
    shutil.copy(Path(__file__).with_name("twins") / "parallel.py", harness.folder)
    names = {item.callspec.params["name"].replace("_", "-"): item.callspec.params["name"] for item in selected(request)}
    for scenario, name in names.items():
        precision = {"sharded_scaler": "fp16", "gradients_kept_apart": "bf16"}.get(name, "fp32")
        engine = "fsdp" if "fsdp" in name else "ddp"
        script_scenario(harness, scenario, f"parallel.py {name}", precision, engine, {"train.max_steps": 12})
    return harness("matrix", *names, out="out")


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_is_understood(matrix, name):
    cell, (notes, states) = matrix.cell(scenario=name.replace("_", "-")), DESIGNS[name]
    assert cell["failure"] is None, (cell["reason"], cell["findings"])
    assert [each["guard"] for each in cell["findings"]] == notes, cell["findings"]
    assert {guard: cell["guards"][guard].partition(":")[0] for guard in states} == states
    assert [state for state in cell["guards"].values() if "failed with" in state] == []
