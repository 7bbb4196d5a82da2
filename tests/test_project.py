"""The noxfile, the direction of imports, and the links of the docs."""

import ast
import json
import re
import subprocess
import sys

import pytest
from support import ROOT

BASE = ("harness.errors", "harness.paths")
LAYERS = ("matrix", "explain", "worker", "config", "envs", "runner", "reports", "bisect", "cli")
ALLOWED = {
    **{f"harness/{name}": (*BASE, *(f"harness.{each}" for each in LAYERS[: at + 1])) for at, name in enumerate(LAYERS)},
    "harness/matrix": ("harness.matrix",),
    "harness/explain": ("harness.explain", "harness.matrix"),
    "harness/worker": ("harness.worker", "harness.errors"),
    "harness/job": ("harness.worker", "harness.errors"),
    "scenarios": ("harness.job",),
}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", ALLOWED)
def test_imports_go_one_way(folder):
    ours = [(file.name, name) for file in (ROOT / folder).rglob("*.py") for name in imports(file)]
    assert ours
    assert [pair for pair in ours if pair[1].startswith("harness") and not pair[1].startswith(ALLOWED[folder])] == []


def test_the_controller_and_the_guards_import_no_framework():
    frameworks = ("torch", "paddle", "paddlenlp", "transformers")
    files = [file for file in (ROOT / "harness").rglob("*.py") if not {"torch", "paddle", "job"} & set(file.parts)]
    assert len(files) > 50
    assert [(file.name, name) for file in files for name in imports(file) if name.split(".")[0] in frameworks] == []


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("scenarios/*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_nox_has_a_session_for_each_scenario_and_precision():
    command = [sys.executable, "-m", "nox", "--list", "--json", "-k", "not nothing"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    tags = {session["session"]: session["tags"] for session in json.loads(printed.stdout)}
    assert {"tests", "lint", "matrix", "bench"} <= tags.keys()
    assert (tags["scenario-lora"], tags["scenario-lora-fp16"]) == (["torch"], ["fp16"])
