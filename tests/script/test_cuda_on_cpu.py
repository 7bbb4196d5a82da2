"""script.cuda_on_cpu: what scripts ask of a GPU in one process, and a whole loop through the command line."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest
from support import Harness, in_stack, script_scenario

from harness.runtime.emulate.cuda_on_cpu.presence import demands

SCRIPTS = Path(__file__).with_name("laptop")
CHECKS = re.findall(r"def (check_\w+)", (SCRIPTS / "cuda_checks.py").read_text())


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    run = f"import runpy, sys; sys.path.append('{SCRIPTS}'); runpy.run_path('{SCRIPTS}/cuda_checks.py')"
    return json.loads(in_stack(run, tmp_path_factory.mktemp("cuda")).splitlines()[-1])


@pytest.mark.parametrize("check", CHECKS)
def test_in_one_process(failures, check):
    assert not failures[check], failures[check]


@pytest.mark.parametrize(
    ("source", "insists"),
    [
        ("assert cuda.is_available(), 'no GPU'", True),
        ("if wanted and not cuda.is_available(): raise RuntimeError", True),
        ("if cuda.is_available() is False: sys.exit(1)", True),
        ("if cuda.device_count() == 0: parser.error('no GPU')", True),
        ("if cuda.is_available(): go()\nelse: raise SystemExit", True),
        ("gpus = cuda.device_count()\nif gpus < 2: exit()", True),
        ("gpu = rank % cuda.device_count()", True),
        ("def main():\n if not cuda.is_available(): return", True),
        ("def seed():\n if not cuda.is_available(): return", False),
        ("assert not cuda.is_available()", False),
        ("if cuda.device_count() > 1: raise NotImplementedError", False),
        ("device = 'cuda' if cuda.is_available() else 'cpu'", False),
        ("print('%d GPUs' % cuda.device_count())", False),
        ("if not dist.is_available(): raise RuntimeError\ncuda.is_available()", False),
    ],
)
def test_only_a_line_that_cannot_go_on_is_told_of_a_gpu(tmp_path, source, insists):
    file = tmp_path / "train.py"
    file.write_text(textwrap.dedent(source))
    (line,) = [number for number, text in enumerate(source.splitlines(), 1) if "cuda." in text]
    assert (line in demands(str(file))) == insists


def test_a_loop_for_gpus_passes_unless_the_key_is_off(tmp_path):
    harness = Harness(shutil.copytree(SCRIPTS, tmp_path / "project"))
    script_scenario(harness, "on", "ddp_amp.py", "fp16", "ddp")
    script_scenario(harness, "off", "ddp_amp.py", "fp32", "single", {"script.cuda_on_cpu": False})
    matrix = harness("matrix", "on", "off", out="out", status=1)
    on, off = matrix.cell(scenario="on"), matrix.cell(scenario="off")
    assert (on["verdict"], on["observed"]["dtype"]) == ("passed", "float16"), matrix.text
    assert {"device", "backend", "autocast", "GradScaler"} <= {change["what"] for change in on["changes"]}
    assert "This needs a GPU" in off["failure"]["message"]
