import shutil
from pathlib import Path

import pytest
import yaml
from support import Harness

FAULTS = ["slow", "deadlock", "segfault", "raises", "abort_at_exit", "skip_exit", "leave_child", "load_foreign"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project with the scenario `probe`, and a variant for each fault. No cell is expected to fail."""
    harness = Harness(tmp_path_factory.mktemp("project"))
    config = {"fault": "none", "guards": {"agreement": False}}
    scenario = {"format": 1, "summary": "Goes wrong", "framework": "torch", "config": config}
    case = {
        "format": 1,
        "title": "Holds the variants",
        "report": {"source": "none"},
        "cause": "none",
        "signature": {"kind": "exception", "message": "never"},
        "fidelity": {"torch": {"match": "exact", "trigger": "reported"}},
        "broken": {"variant": "unused", "fails_in": [{"precision": "bf16"}]},
        "fixes": {fault: {"advice": fault, "set": {"fault": fault}} for fault in FAULTS},
    }
    folder = harness.write("scenarios/probe/scenario.yaml", yaml.safe_dump(scenario)).parent
    harness.write("scenarios/probe/cases/variants.yaml", yaml.safe_dump(case))
    shutil.copy(Path(__file__).with_name("probe.py"), folder / "job.py")
    return harness
