"""After each fault no process is left, the finished cells are in results.json, and the next run works."""

import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest
from faults import THREE, cells_in, verdicts_in
from support import PATIENCE, wait_until

from harness.runtime.process.supervise import logs

HEALED = {"HEALED": "1"}
# A process's peak starts at the size of its parent, so the command is not started by pytest itself.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def pids_of(cell):
    """Of the rank, its keeper and its child."""
    return [int(pid) for pid in (cell / "pids").read_text().split()]


@pytest.mark.parametrize(
    ("sent", "flags", "status"),
    [(signal.SIGINT, [], 130), (signal.SIGTERM, ["--cold"], 143), (signal.SIGKILL, [], -9)],
)
def test_an_ended_controller_leaves_nothing_and_is_resumed(bare, tmp_path, sent, flags, status):
    with bare.staying(tmp_path, *flags) as (controller, cell):
        assert set(pids_of(cell)) <= {process.pid for process in bare.processes()}
        (first,) = wait_until(lambda: cells_in(tmp_path))
        controller.send_signal(sent)
        assert controller.wait(PATIENCE) == status
        assert sent == signal.SIGKILL or "--resume" in controller.stderr.read()
    bare.require_nothing_left()
    assert cells_in(tmp_path) == [first]
    cells = bare("matrix", "--resume", out=tmp_path, status=0, env=HEALED).cells
    assert (cells[0], verdicts_in(tmp_path)) == (first, ["passed"] * 3)
    assert {each["launch"] for each in cells} == {"cold" if flags else "warm"}
    assert cells[1]["metrics"]["found"] == [] and "half_run" not in cells[1]["metrics"]
    assert (cell / "logs/abandoned-1/rank0.log").read_text() == "first attempt\n"


@pytest.mark.parametrize(
    ("victim", "verdict", "status"), [(0, "unexpected", 1), (1, "error", 3)], ids=["rank", "keeper"]
)
def test_a_killed_process_costs_its_own_cell_only(bare, tmp_path, victim, verdict, status):
    with bare.staying(tmp_path) as (controller, cell):
        os.kill(pids_of(cell)[victim], signal.SIGKILL)
        assert controller.wait(PATIENCE) == status
    bare.require_nothing_left()
    assert verdicts_in(tmp_path) == ["passed", verdict, "passed"]
    assert ("SIGKILL", "watches the cell")[victim] in cells_in(tmp_path)[1]["reason"]


def test_a_killed_warm_parent_or_gateway_costs_no_cell(bare, tmp_path):
    with bare.staying(tmp_path) as (controller, cell):
        parent, gateway = sorted(psutil.Process(controller.pid).children(), key=lambda each: "-m" in each.cmdline())
        parent.kill()
        gateway.kill()
        (cell / "go").touch()
        assert controller.wait(PATIENCE) == 0
    bare.require_nothing_left()
    assert verdicts_in(tmp_path) == ["passed"] * 3


def test_a_job_that_signals_its_process_group_ends_only_itself(bare, tmp_path):
    cells = bare(*THREE, "fault=kill_group", out=tmp_path, status=1).cells
    assert [cell["failure"] and cell["failure"]["type"] for cell in cells] == [None, "SIGTERM", None]


def test_a_run_shares_the_cache_but_not_its_folder_and_keeps_clean_away(bare, tmp_path):
    with bare.staying(tmp_path / "one") as (controller, cell):
        others = [bare.start(*THREE, out=tmp_path / "two"), bare.start("clean")]
        assert "Another run" in bare("matrix", "--resume", out=tmp_path / "one", status=2).stderr
        assert "nothing was removed" in [other.communicate(timeout=PATIENCE) for other in others][1][1]
        (cell / "go").touch()
        assert controller.wait(PATIENCE) == 0
    assert verdicts_in(tmp_path / "one") == verdicts_in(tmp_path / "two") == ["passed"] * 3


@pytest.mark.slow
def test_a_gigabyte_of_binary_output_reaches_neither_memory_nor_the_reports(bare, tmp_path):
    command = [sys.executable, "-c", PEAK, sys.executable, "-m", "harness", *THREE, "fault=flood", "--out", tmp_path]
    printed = subprocess.check_output(command, cwd=bare.folder, env=os.environ | bare.env, text=True)
    assert int(printed.split()[-1]) < 300_000  # kB
    cell = cells_in(tmp_path)[1]
    assert verdicts_in(tmp_path) == ["passed", "unexpected", "passed"]
    assert cell["failure"]["message"].endswith("its last words")
    assert len(printed) < 10_000
    assert all(file.stat().st_size < 2_000_000 for file in tmp_path.iterdir())
    ElementTree.parse(tmp_path / "junit.xml")
    log = tmp_path / cell["dir"] / "logs/rank0.log"
    text = log.read_bytes()
    log.unlink()
    assert len(text) <= logs.LIMIT_BYTES
    assert text.startswith(b"the beginning\n" + bytes(range(256)))
    assert (text.count(b"MB of this log are left out"), text.rstrip()[-14:]) == (1, b"its last words")


def test_a_full_disk_is_no_fault_of_the_job_and_loses_no_cell(bare, tmp_path):
    printed = bare.unshared(
        ["--mount"],
        f"""
        mkdir {tmp_path}/disk && mount -t tmpfs -o size=2m small {tmp_path}/disk || exit
        harness {" ".join(THREE)} fault=fill_scratch --out {tmp_path}/disk/scratch
        harness {" ".join(THREE)} fault=fill_folder --out {tmp_path}/disk/out
        cp -r {tmp_path}/disk {tmp_path}/full
        export HEALED=1
        harness matrix --resume --out {tmp_path}/disk/out
        cp -r {tmp_path}/disk/out {tmp_path}/resumed
        """,
    )
    assert [line for line in printed.splitlines() if line.startswith("status")] == ["status 3"] * 2 + ["status 0"]
    assert "No space left on device. Free some space" in printed and "Traceback" not in printed
    assert verdicts_in(tmp_path / "full/scratch") == ["passed", "error", "passed"]
    assert "A disk is full" in cells_in(tmp_path / "full/scratch")[1]["reason"]
    assert verdicts_in(tmp_path / "full/out") == ["passed"]
    assert verdicts_in(tmp_path / "resumed") == ["passed"] * 3
    bare.require_nothing_left()


def test_with_no_network_a_warm_cache_works_and_a_cold_one_says_what_to_do(bare, tmp_path):
    bare("matrix", "bare", out=tmp_path / "first", status=0)
    script = "harness matrix bare --out {0}/warm; export HARNESS_CACHE={0}; harness matrix bare --out {0}/cold"
    warm, cold = bare.unshared(["--net"], script.format(tmp_path)).split("status 0")
    assert "1 passed" in warm
    assert "Check the network" in cold and "stack=current" in cold and cold.endswith("status 3\n")
    bare("matrix", "--resume", out=tmp_path / "cold", status=0, env={"HARNESS_CACHE": str(tmp_path)})
    assert verdicts_in(tmp_path / "cold") == ["passed"]
