"""The cases that no default matrix runs, since they need pins, an image, an old Paddle or a wait for the watchdog."""

import pytest
from support import Harness

from harness.controller.config import catalog

CASES = {
    (scenario, name): case
    for scenario in catalog.scenario_folders()
    for name, case in catalog.load_scenario(scenario).cases.items()
    if (case.extended or not {"torch", "paddle"} & case.fidelity.keys()) and not case.has_own_script
}


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    fixes = ",".join(fix for case in CASES.values() for fix in case.fixes)
    scenarios = dict.fromkeys(scenario for scenario, _ in CASES)
    return Harness(tmp_path_factory.mktemp("extended"))("matrix", *scenarios, f"variant={fixes}", "--all", out="out")


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "case"), CASES)
def test_it_is_reproduced_and_fixed(matrix, scenario, case):
    cells = [cell for cell in matrix.cells if (cell["scenario"], cell["case"]) == (scenario, case)]
    verdicts = {(cell["role"], cell["verdict"]) for cell in cells} - {("control", "passed")}
    assert verdicts == {("broken", "reproduced"), ("fix", "fixed")}, [cell["reason"] for cell in cells]
