"""A real library from which a name has gone, and what a plain watch loads."""

import json
import shutil
from pathlib import Path

import pytest
from support import stack

COMMANDS = Path(__file__).parent.parent / "script/commands"
REMOVES = """
    import importlib.machinery, sys
    usual = importlib.machinery.SourceFileLoader.exec_module
    def exec_module(loader, module):
        usual(loader, module)
        if module.__name__ == "{module}":
            {change}
    importlib.machinery.SourceFileLoader.exec_module = exec_module
"""


@pytest.fixture
def project(harness):
    shutil.copytree(COMMANDS, harness.folder, dirs_exist_ok=True)
    return harness


def test_under_watch_an_integration_switches_itself_off_in_one_line_and_nothing_unreal_is_loaded(project):
    renamed = "module.Trainer.learn = module.Trainer.train; del module.Trainer.train"
    project.write("release.py", REMOVES.format(module="transformers.trainer", change=renamed))
    script = (COMMANDS / "trainer.py").read_text().replace(".train()", ".learn()")
    project.write("job.py", f"import sys, json, release\n{script}\nprint(json.dumps(list(sys.modules)))")
    done = project("watch", "--out", "out", "--", stack().python, "job.py", status=0)
    (line,) = [line for line in done.stderr.splitlines() if "not watched" in line]
    assert line.endswith("has no Trainer.train. The job goes on.")
    (cell,) = json.loads((project.folder / "out/results.json").read_text())["cells"]
    assert (cell["verdict"], len(cell["metrics"]["step"])) == ("passed", 12)  # by torch's own hooks
    loaded = json.loads(done.stdout.splitlines()[-1])
    assert "_harness.runtime.integrations.lightning" in loaded
    assert [name for name in loaded if "harness.runtime.emulate" in name] == []


@pytest.mark.parametrize(("script", "verdict"), [("accelerated", "unsupported"), ("plain", "passed")])
def test_a_cell_is_unsupported_only_if_it_trains_with_that_library(project, script, verdict):
    project.write("release.py", REMOVES.format(module="accelerate", change="del module.DistributedType"))
    # By a name that no warm parent would import first.
    project.write(
        "job.py", f"import release, runpy\n__import__('accelerate')\nrunpy.run_path('{script}.py', None, '__main__')"
    )
    done = project("matrix", "precision=fp32", "parallel=single", "--out", "out", "--", stack().python, "job.py")
    (cell,) = json.loads((project.folder / "out/results.json").read_text())["cells"]
    assert cell["verdict"] == verdict, done.text
    assert ("has no DistributedType" in cell["reason"]) == (verdict == "unsupported")
