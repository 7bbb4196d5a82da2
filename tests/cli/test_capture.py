"""A user's own failure goes through capture, reproduce, fix and verify."""

import re
import shutil

import pytest
import yaml
from support import Harness, stack

from harness.protocol.results import Failure
from harness.tools.capture import signature

SECRETS = ("hf_" + "aB3" * 11, "typed-s3cr3t-0f-mine", "written-s3cr3t-0f-mine")
TRAIN = """
    import json, sys
    import torch
    from parts.net import build
    API_KEY = "{2}"
    HEADERS = ["{0}"]
    width = json.load(open("settings.json"))["width"]
    rows = torch.tensor(json.load(open(sys.argv[1])))
    model = build(3 if "--fixed" in sys.argv else width)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for row in rows:
        model(row).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    home = tmp_path_factory.mktemp("capture")
    harness = Harness(home / "project")
    harness.write("train.py", TRAIN.format(*SECRETS))
    harness.write("parts/net.py", "import torch\ndef build(width):\n    return torch.nn.Linear(width, 2)\n")
    harness.write("settings.json", '{"width": 4}')
    harness.write("unrelated.txt", "private")
    rows = harness.write("../elsewhere/rows.json", str([[1.0, 0.5, number / 8] for number in range(8)])).resolve()
    words = ["--", stack().python, "train.py", rows, "--github_token", SECRETS[1]]
    harness("matrix", "precision=fp32", "parallel=single", "--out", "out", *words, status=1)
    harness.captured = harness("capture", "out", "narrow", status=0)
    harness.case = harness.folder / "scenarios/script/cases/narrow"
    return harness


def test_the_case_holds_what_the_job_needs_and_nothing_of_this_machine(project):
    files = {str(each.relative_to(project.case)): each.read_text() for each in project.case.rglob("*.*")}
    assert files.keys() == {"case.yaml", "train.py", "parts/net.py", "settings.json", "inputs/rows.json"}
    stored = project.captured.stdout + "".join(files.values())
    assert [each for each in (*SECRETS, str(project.folder.parent), str(stack().python)) if each in stored] == []
    assert "shapes cannot be multiplied" in project.captured.stdout
    assert re.search(r"torch==\d", project.captured.stdout)


def test_in_a_fresh_folder_it_reproduces_and_a_fix_is_verified(project, harness):
    shutil.copytree(project.folder / "scenarios", harness.folder / "scenarios")
    file = harness.folder / "scenarios/script/cases/narrow/case.yaml"
    fixes = {
        "widened": {"advice": "Fit the rows.", "set": {"script.args": ["inputs/rows.json", "--fixed"]}},
        "untouched": {"advice": "Hope.", "set": {"seed": 1}},
    }
    file.write_text(file.read_text() + yaml.safe_dump({"fixes": fixes}))
    done = harness("matrix", "script", "variant=widened,untouched", out="out", status=1)
    verdicts = {cell["variant"]: cell["verdict"] for cell in done.cells}
    assert verdicts == {"narrow": "reproduced", "widened": "fixed", "untouched": "unexpected"}
    assert (
        "nothing to capture"
        in harness("capture", "out", "x", "--cell", done.cell(variant="widened")["id"], status=2).stderr
    )


def test_a_matrix_of_another_script_leaves_the_case_out(project):
    assert "narrow" in project("matrix", "script", "--dry-run", status=0).stdout
    assert "narrow" not in project("matrix", "script", "script.path=train.py", "--dry-run", status=0).stdout


@pytest.mark.parametrize(("name", "words"), [("narrow", "is taken"), ("default", "is taken"), ("../up", "cannot name")])
def test_a_bad_name_is_refused(project, name, words):
    before = (project.case / "case.yaml").read_bytes()
    assert words in project("capture", "out", name, status=2).stderr
    assert (project.case / "case.yaml").read_bytes() == before


@pytest.mark.parametrize(
    ("seen", "again", "other"),
    [
        ("No such file: '/home/a/x.json'", "No such file: 'inputs/x.json'", "Permission denied: '/home/a/x.json'"),
        ("The loss is 3.54, but 3.47 (in fp32). Why.", "The loss is 1e-05, but 2 (in fp32).", "The loss is nan."),
        ("expected float16 [1, 2]", "expected float16 [8, 16]", "expected float32 [1, 2]"),
    ],
)
def test_a_signature_takes_other_paths_and_figures_but_no_other_failure(seen, again, other):
    known = signature.of(Failure("exception", "RuntimeError", seen))
    matches = [known.mismatch(Failure("exception", "RuntimeError", each)) is None for each in (seen, again, other)]
    assert matches == [True, True, False]
