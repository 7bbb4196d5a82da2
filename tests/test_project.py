"""The noxfile, and the direction of imports."""

import ast
import json
import subprocess
import sys

import pytest
from support import ROOT

ALLOWED = {
    "harness/matrix": ("harness.matrix",),
    "harness/explain": ("harness.explain", "harness.matrix"),
    "harness/worker": ("harness.worker", "harness.errors"),
    "harness/job": ("harness.worker", "harness.errors"),
    "harness/config": ("harness.config", "harness.matrix", "harness.worker", "harness.errors", "harness.paths"),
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


def test_nox_has_a_session_for_each_scenario_and_precision():
    command = [sys.executable, "-m", "nox", "--list", "--json", "-k", "not nothing"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    tags = {session["session"]: session["tags"] for session in json.loads(printed.stdout)}
    assert {"tests", "lint", "matrix"} <= tags.keys()
    assert (tags["scenario-lora"], tags["scenario-lora-fp16"]) == (["torch"], ["fp16"])
