"""A watched job outlives whatever happens to `harness watch`, to its watcher and to their folders."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import PATIENCE, require, stack, wait_until

# It needs no framework, so it is quick. It waits for the test, and then ends with a status of its own.
WAITS = """
    import os, pathlib, sys, time
    pathlib.Path("ready").touch()
    while not os.path.exists("go"):
        time.sleep(0.02)
    pathlib.Path("saved").touch()
    sys.exit(7)
"""
TRAINS = """
    import os, pathlib, shutil, time, torch
    shutil.rmtree("runs", ignore_errors=True)
    os.mkdir("runs")
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 5:
            pathlib.Path("ready").touch()
            while not os.path.exists("go"):
                time.sleep(0.02)
    print("trained")
"""


def begun(harness, text, *options, python=sys.executable):
    harness.write("job.py", text)
    (harness.folder / "tmp").mkdir()
    process = harness.start("watch", *options, "--", python, "job.py", env={"TMPDIR": str(harness.folder / "tmp")})
    wait_until((harness.folder / "ready").exists)
    return process


def ended(harness, process):
    (harness.folder / "go").touch()
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert "Traceback" not in stderr
    return stdout, [line for line in stderr.splitlines() if "harness: not watched" in line], stderr


def cell_in(folder):
    (cell,) = json.loads((folder / "results.json").read_text())["cells"]
    return cell


def test_the_job_and_its_status_outlive_the_watcher(harness):
    process = begun(harness, WAITS)
    (watcher,) = wait_until(
        lambda: [each for each in psutil.Process(process.pid).children() if "watch" in each.cmdline()]
    )
    watcher.kill()
    _, told, _ = ended(harness, process)
    assert (process.returncode, len(told), (harness.folder / "saved").exists()) == (7, 1, True)
    assert not list((harness.folder / "tmp").iterdir())


def test_the_job_and_its_report_outlive_the_command(harness):
    process = begun(harness, WAITS, "--out", "out")
    wait_until(lambda: len(psutil.Process(process.pid).children()) == 3)
    process.send_signal(signal.SIGKILL)
    process.wait()
    _, told, _ = ended(harness, process)
    assert (len(told), (harness.folder / "saved").exists()) == (1, True)
    assert cell_in(harness.folder / "out")["verdict"] == "unsupported"
    assert not list((harness.folder / "tmp").iterdir())


@pytest.mark.parametrize("options", [(), ("--out", "runs/mine")])
def test_a_job_may_clear_the_folder_of_the_results(harness, options):
    (harness.folder / "go").touch()
    process = begun(harness, TRAINS, *options, python=stack().python)
    stdout, told, _ = ended(harness, process)
    (folder,) = (harness.folder / "runs").iterdir()
    assert (process.returncode, stdout, told) == (0, "trained\n", [])
    assert (cell_in(folder)["verdict"], len(cell_in(folder)["metrics"]["step"])) == ("passed", 12)


def test_a_job_whose_working_folder_is_deleted_is_neither_ended_as_hung_nor_passed(harness):
    process = begun(harness, TRAINS, "watchdog.seconds=3", "--out", "out", python=stack().python)
    shutil.rmtree(harness.folder / "tmp")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(4)
    stdout, told, _ = ended(harness, process)
    assert (process.returncode, stdout, len(told)) == (0, "trained\n", 1)
    assert cell_in(harness.folder / "out")["verdict"] == "unsupported"


def test_a_requeued_job_starts_and_leaves_the_earlier_results(harness):
    harness("watch", "--out", "node0", "--", "sh", "-c", "exit 3", status=3)
    first = (harness.folder / "node0/results.json").read_bytes()
    for status in (4, 5):
        harness("watch", "--out", "node0", "--", "sh", "-c", f"exit {status}", status=status)
    assert (harness.folder / "node0/results.json").read_bytes() == first
    assert "status 4" in cell_in(harness.folder / "node0/attempt-2")["reason"]
    assert "status 5" in harness("report", "node0", out="all").cells[0]["reason"]


@pytest.fixture
def full(tmp_path):
    """Runs `harness watch` where the folder `full` has no room."""
    require(subprocess.run(["unshare", "-Urm", "true"]).returncode == 0, "user namespaces")
    (tmp_path / "full").mkdir()
    (tmp_path / "tmp").mkdir()

    def run(*words):
        fill = 'mount -t tmpfs -o size=16k none full && { cat /dev/zero > full/filler 2>/dev/null; exec "$@"; }'
        command = ["unshare", "-Urm", "sh", "-c", fill, "-", sys.executable, "-m", "harness", "watch", *words]
        variables = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_results_that_do_not_fit_stay_in_the_working_folder(full, tmp_path):
    done = full("--out", "full/out", "--", "sh", "-c", "exit 7")
    assert (done.returncode, "No space left" in done.stderr, "Traceback" in done.stderr) == (7, True, False)
    assert "status 7" in cell_in((tmp_path / done.stderr.rpartition("Report: ")[2].strip()).parent)["reason"]


def test_a_python_that_cannot_be_watched_is_named_and_nothing_passes(harness):
    harness.write("job.py", TRAINS)
    harness.write("predict.py", "import torch\ntorch.nn.Linear(4, 1).eval()(torch.ones(4))")
    (harness.folder / "go").touch()
    python = stack().python
    done = harness("watch", "--out", "out", "--", "sh", "-c", f"{python} -I job.py; {python} predict.py", status=0)
    assert cell_in(harness.folder / "out")["verdict"] == "unsupported"
    (told,) = [line for line in done.stderr.splitlines() if "harness: not watched" in line]
    assert "-I job.py" in told


def test_a_job_keeps_its_own_module_named_harness(harness):
    harness.write("harness.py", "answer = 42")
    harness.write("job.py", "import torch, harness\nprint(harness.answer)")
    command = [shutil.which("harness", path=Path(sys.executable).parent), "watch", "--", stack().python, "job.py"]
    done = subprocess.run(command, cwd=harness.folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("harness: not watched")) == (0, "42\n", 1)
