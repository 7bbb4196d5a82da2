"""`harness.api`, and the pytest plugin that stands on it."""

import os
import shutil
import subprocess
import sys

import pytest
from support import PATIENCE, ROOT, stack

from harness import api


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/script/commands", tmp_path / "project"))
    return tmp_path / "project"


def test_a_matrix_gives_typed_results(project):
    results = api.matrix(
        "python plain.py --then unwrapped", stack="torch", precision="fp32", parallel=["single", "ddp"]
    )
    assert (results.ok, [cell.verdict for cell in results]) == (False, ["passed", "unexpected"])
    assert "rank_drift" in [finding.guard for finding in results.cell(parallel="ddp").findings]
    assert results.page.exists()


def test_watch_gives_one_cell(project):
    (cell,) = api.watch([stack().python, "plain.py"], keys={"train.max_steps": 2}, out="out")
    assert (cell.verdict, cell.observed.loop, cell.metrics["step"]) == ("passed", "torch", [1, 2])


def test_bad_input_raises_and_leaves_no_folder(project):
    with pytest.raises(api.InputError, match="was not found"):
        api.matrix("trainer-that-is-not-there")
    assert list(project.glob("runs/*")) == []


@pytest.mark.parametrize(
    ("ci", "unsupported"), [("true", "FAILED"), pytest.param("", "SKIPPED", marks=pytest.mark.slow)]
)
def test_each_cell_is_a_test_item(project, ci, unsupported):
    (project / "test_training.py").write_text(
        "import pytest\n\n"
        "@pytest.mark.harness('python plain.py --then unwrapped', stack='torch',\n"
        "                     precision=['fp32', 'bf16'], parallel=['single', 'ddp'])\n"
        "def test_training(cell):\n"
        "    assert len(cell.metrics['loss']) == 6\n"
    )
    words = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", "test_training.py"]
    text = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, env=os.environ | {"CI": ci}).stdout
    for item in ("[fp32-single] PASSED", "[fp32-ddp] FAILED", f"[bf16-single] {unsupported}", "rerun: harness matrix"):
        assert item in text


def test_a_reference_that_only_comes_along_can_be_left_out_of_a_plan(project):
    keys = {"stack": "torch", "precision": "bf16", "parallel": "ddp"}
    reference, cell = api.plan("python plain.py", **keys)
    assert (".fp32.single." in reference, api.plan("python plain.py", references=False, **keys)) == (True, [cell])
