"""The cache file that vanishes, from both causes."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import Harness

RACE = {
    **dict.fromkeys(["cache-race", "delete-cache"], "reproduced"),
    **dict.fromkeys(["main-rank-writes", "keep-in-memory", "cache-per-rank", "local-disk"], "fixed"),
}
CLEARED = {
    **dict.fromkeys(["cleared-cache", "cleared-delete-cache"], "reproduced"),
    **dict.fromkeys(["cleared-main-rank-writes", "cleared-keep-in-memory", "cleared-cache-per-rank"], "fixed"),
}


def verdicts(run, case):
    return {cell["variant"]: cell["verdict"] for cell in run.cells if cell["case"] == case}


def assert_datasets_chmod_failed(run, variant):
    cell = run.cell(variant=variant)
    log = (run.out / cell["dir"] / "logs/rank1.log").read_text()
    assert "in _map_single\n    os.chmod(cache_file_name" in log
    assert cell["observed"]["ranks"] == 3


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("race"))
    run = harness("matrix", "predict", f"variant={','.join(RACE)}", "--jobs", 1, out="out")
    cell = run.cell(variant="cache-race")
    # CI installs the tools. Whether a machine may mount is not in its hands.
    if cell["verdict"] == "unsupported" and not (os.environ.get("CI") and "apt-get" in cell["reason"]):
        pytest.skip(cell["reason"])
    return run


def test_the_race_reproduces_and_each_fix_holds(race):
    assert (race.status, verdicts(race, "cache-race")) == (0, RACE)
    assert_datasets_chmod_failed(race, "cache-race")
    assert race.cell(variant="delete-cache")["metrics"]["cache_files_deleted"] == 2

    server = race.cell(variant="cache-race")["failure"]["message"].split("/proc/")[1].split("/")[0]
    assert not Path("/proc", server).exists()
    assert str(race.out) not in Path("/proc/self/mountinfo").read_text()


def test_without_the_tools_the_race_is_unsupported_and_the_stand_in_reproduces(harness):
    tools = harness.folder / "bin"
    tools.mkdir()
    for name in ("sh", "uname", "unshare", "setpriv"):
        if found := shutil.which(name):
            (tools / name).symlink_to(found)
    cells = (f"variant=default,cache-race,{','.join(CLEARED)}", "precision=fp32", "parallel=ddp")
    run = harness("matrix", "predict", *cells, "--jobs", 1, out="out", status=0, env={"PATH": str(tools)})
    assert verdicts(run, "cache-race") == {"cache-race": "unsupported"}
    assert "bindfs and strace" in run.cell(variant="cache-race")["reason"]
    assert verdicts(run, "cleared-cache") == CLEARED
    assert_datasets_chmod_failed(run, "cleared-cache")

    # Two ranks with one batch each, and three ranks of which one gets no row.
    passed = [cell for cell in run.cells if cell["verdict"] in ("passed", "fixed")]
    assert {cell["observed"]["ranks"] for cell in passed} == {2, 3}
    (text,) = {(run.out / cell["dir"] / "generated_predictions.jsonl").read_bytes() for cell in passed}
    assert json.loads(text.splitlines()[-1])["label"] == "7, 19, 41\n"
