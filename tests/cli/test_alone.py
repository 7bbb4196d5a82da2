"""A copy under plain `python` and under a launcher, in an environment of the user's own."""

import json
import os
import subprocess

import pytest
from support import PATIENCE, ROOT, Finished, as_a_user, free_port, stack
from uv import find_uv_bin

JOB = "scenarios/mine/job.py"
SHORT = ["train.max_steps=3", "train.lr=1e-2", "seed=7", "threads=1", "device=cpu"]


@pytest.fixture(scope="module")
def python_with(tmp_path_factory):
    """A virtual environment with the harness installed, which borrows a stack's libraries."""
    made = {}

    def python(name):
        if name not in made:
            made[name] = venv = tmp_path_factory.mktemp("venv")
            as_a_user(find_uv_bin(), "venv", "--python", stack(name).python, venv, cwd=venv)
            as_a_user(find_uv_bin(), "pip", "install", "--python", venv, "-e", ROOT, cwd=venv)
            own, borrowed = (next(each.glob("lib/*/site-packages")) for each in (venv, stack(name).python.parents[1]))
            (own / "stack.pth").write_text(str(borrowed))
        return made[name] / "bin/python"

    return python


@pytest.fixture
def start(harness, python_with):
    def start(*words, out=None, status=0, on="torch", cwd=".", typed=""):
        command = [python_with(on), *map(str, words), *(["--out", harness.folder / out] if out else [])]
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command,
            cwd=harness.folder / cwd,
            env=variables,
            input=typed,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return Finished(done.returncode, done.stdout, done.stderr, out and harness.folder / out)

    return start


def torchrun(ranks=2):
    return ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", f"--master_port={free_port()}"]


def copy(harness, source="lora", old="", new=""):
    harness("new", "mine", "--from", source, status=0)
    job = harness.folder / JOB
    assert old in job.read_text()
    job.write_text(job.read_text().replace(old, new))


def losses(finished):
    (cell,) = finished.cells
    assert cell["verdict"] == "passed"
    assert cell["metrics"]["loss"]
    return cell["metrics"]["loss"]


@pytest.mark.slow
def test_python_stops_at_a_breakpoint_and_has_the_losses_of_harness_run(harness, start):
    copy(harness)
    usual = harness("run", "mine", *SHORT, out="usual", status=0)
    job = harness.folder / JOB
    job.write_text(job.read_text().replace("    trainer.train()\n", "    breakpoint()\n    trainer.train()\n"))
    asked = "p 'seed', job.config.seed, 'parent', __import__('os').getppid()\ncontinue\n"
    alone = start("job.py", *SHORT, out="alone", cwd="scenarios/mine", typed=asked)  # where an IDE starts it
    assert f"('seed', 7, 'parent', {os.getpid()})" in alone.stdout
    assert "'loss'" in alone.stdout
    assert losses(alone) == losses(usual)
    assert (alone.out / "adapter/adapter_model.safetensors").exists()


@pytest.mark.slow
def test_torchrun_has_the_losses_of_harness_run(harness, start):
    copy(harness)
    start(*torchrun(), JOB, "parallel=ddp", *SHORT)
    (folder,) = harness.folder.glob("runs/*")  # the ranks agreed on one
    (cell,) = json.loads((folder / "results.json").read_text())["cells"]
    assert (cell["verdict"], cell["observed"]["parallel"], cell["observed"]["ranks"]) == ("passed", "ddp", 2)
    assert cell["metrics"]["loss"] == losses(harness("run", "mine", "parallel=ddp", *SHORT, out="usual", status=0))


@pytest.fixture
def light(harness):
    """What is refused needs no framework, and so no time to import one."""
    copy(harness)
    harness.write(JOB, "from harness.job import run_alone\n\nrun_alone(globals())\n")


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("lora.rnak=4", 'Did you mean "lora.rank"?'),
        ("lora", '"lora" is no key=value pair'),
        ("parallel=ddp", f"`torchrun --nproc_per_node=2 {JOB} ...`, or set ranks=1"),
        ("stack=torch", "stack=torch needs `harness run mine`"),
        ("limits.memory_mb=999", "limits.memory_mb needs `harness run mine`"),
    ],
)
def test_what_cannot_hold_in_this_process_is_refused(harness, light, start, word, said):
    refused = start(JOB, word, status=2)
    assert said in refused.stderr
    assert "Traceback" not in refused.stderr
    assert not (harness.folder / "runs").exists()


def test_the_projects_conf_is_found_from_another_folder(harness, light, start):
    harness.write("conf/precision/ours.yaml", "{dtype: bf16, autocast: none, weights: bf16, adapters: bf16}")
    harness.write("elsewhere/text.txt", "Some text.")
    printed = start(f"../{JOB}", "precision=ours", "data.train=text.txt", "--cfg", cwd="elsewhere").stdout
    assert "adapters: bf16" in printed
    assert "elsewhere/text.txt" in printed
    harness.write("conf/experiment/wide.yaml", "# @package _global_\nlora: {rank: 77}")
    harness.write("conf/other.yaml", "seed: 123")
    printed = start(f"../{JOB}", "+experiment=wide", "--config-name", "other", "--cfg", cwd="elsewhere").stdout
    assert "rank: 77" in printed
    assert "seed: 123" in printed


@pytest.mark.slow
def test_an_error_reaches_the_caller_and_the_run_can_be_resumed(harness, start):
    copy(
        harness, old='    adapter = job.out / "adapter"\n', new='    assert job.resume, "ours"\n    adapter = job.out\n'
    )
    caller = f"""
import runpy, sys
sys.path.insert(0, "scenarios/mine")
try:
    runpy.run_path("{JOB}", run_name="__main__")
except AssertionError as error:
    print("caught", error)
"""
    assert "caught ours" in start("-c", caller, *SHORT, out="out").stdout
    resumed = start(JOB, "train.max_steps=5", "--resume", out="out")
    assert "Going on from checkpoint-3" in resumed.stdout
    assert len(losses(resumed)) == 5


@pytest.mark.slow
def test_a_guard_stops_the_job(harness, start):
    copy(harness, old="    trainer.train()\n", new="    next(model.parameters()).data /= 0\n    trainer.train()\n")
    assert "GuardTripped" in start(JOB, *SHORT, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "on", "parallel"),
    [
        ("xcomposer", "torch", "single"),
        ("lora", "torch", "zero3"),
        ("ernie-pretrain", "paddle", "single"),
        ("ernie-tiny", "paddle", "ddp"),
    ],
)
def test_other_copies_have_the_losses_of_harness_run(harness, start, source, on, parallel):
    copy(harness, source)
    paddles = ["-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1"]
    launcher = [] if parallel == "single" else torchrun() if on == "torch" else paddles
    words = [f"parallel={parallel}", *SHORT, *["threads=2"] * (parallel == "single")]  # the last bits depend on it
    alone = start(*launcher, JOB, *words, out="alone", on=on)
    assert losses(alone) == losses(harness("run", "mine", *words, out="usual", status=0))


@pytest.mark.slow
def test_an_error_in_paddles_loader_ends_the_job(harness, start):
    copy(harness, "ernie-pretrain", old="data_collator=masker.collate", new="data_collator=lambda rows: 1 / 0")
    assert "ZeroDivisionError" in start(JOB, *SHORT, on="paddle", status=1).stderr


@pytest.mark.slow
def test_a_cases_patch_reaches_the_running_script(harness, start):
    copy(harness)
    harness.write("scenarios/mine/cases/no_data.py", "def apply(script): script.load_blocks = lambda *_: 1 / 0")
    assert "ZeroDivisionError" in start(JOB, "patches=no_data", status=1).stderr


@pytest.mark.slow
def test_predict_writes_the_rows_of_harness_run(harness, start):
    copy(harness, "predict")
    assert "The job was not run" in start(JOB, "--preview").stdout
    runs = [start(*torchrun(), JOB, "parallel=ddp", out="alone"), harness("run", "mine", out="usual", status=0)]
    alone, usual = ((each.out / "generated_predictions.jsonl").read_text() for each in runs)
    assert alone == usual != ""
