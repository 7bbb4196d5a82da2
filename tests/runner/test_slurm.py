"""`executor=slurm` against a real Slurm of one node, which listens on loopback."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from faults import THREE, cells_in, files_with, take_given
from support import PATIENCE, free_port, require, wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
MaxArraySize=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=localhost Default=YES
"""


@pytest.fixture(scope="module")
def slurm():
    """The variables with which Slurm's commands find the cluster."""
    require(all(map(shutil.which, ["munged", "slurmctld", "slurmd"])) and os.geteuid() == 0, "Slurm, munge and root")
    # A short path, for munge's socket.
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as daemons:
        folder = Path(name)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, ports=[free_port(), free_port()]))
        (folder / "munge.key").write_bytes(os.urandom(128))
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]

        def start(*command):
            daemon = daemons.enter_context(subprocess.Popen(command, env=os.environ | variables))
            daemons.callback(daemon.terminate)

        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge)
        wait_until((folder / "munge.socket").exists, 60)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: ask(variables, "sinfo", "--noheader", "--format=%T") == "idle", 120)
        yield variables


def ask(slurm, *command):
    return subprocess.run(command, env=os.environ | slurm, capture_output=True, text=True).stdout.strip()


def test_an_array_gives_the_verdicts_and_reports_of_a_local_run_and_stores_no_secret(bare, slurm, tmp_path):
    words = [*THREE, "--jobs=2", "fault=leak", "env.HF_TOKEN=hf_typed89ab", "variables=HF_TOKEN"]
    (bare.folder / "given.txt").unlink(missing_ok=True)
    finished = bare(*words, "executor=slurm", out=tmp_path / "out", status=1, env=slurm)
    assert finished.stderr.count("as Slurm job") == 2  # since an array holds two
    assert not files_with("USR2", tmp_path / "out/slurm")
    assert "hf_typed89ab" in take_given(bare, tmp_path) and not files_with("hf_typed89ab", tmp_path)
    local = bare(*words, out=tmp_path / "local", status=1)
    ours, theirs = (
        [(c["id"], c["verdict"], c["failure"], c["metrics"]) for c in run.cells] for run in (finished, local)
    )
    assert ours == theirs
    assert [cell[1] for cell in ours] == ["passed", "unexpected", "passed"]
    assert (finished.out / "report.html").exists()


def test_a_job_that_slurm_kills_is_an_error_cell(bare, slurm, tmp_path):
    with bare.start(
        "matrix", "bare", "precision=fp16", "fault=stay", "executor=slurm", out=tmp_path, env=slurm
    ) as process:
        try:
            wait_until(lambda: list(tmp_path.glob("cells/*/pids")) or process.poll() is not None)
            ask(slurm, "scancel", ask(slurm, "squeue", "--noheader", "--format=%i"))
            assert process.wait(PATIENCE) == 3
        finally:
            process.kill()
    (cell,) = cells_in(tmp_path)
    assert cell["verdict"] == "error"
    assert "CANCELLED" in cell["reason"]
    bare.require_nothing_left()


def test_a_job_that_slurm_refuses_says_why(bare, slurm):
    words = ["bare", "executor=slurm", "executor.partition=none-such"]
    assert "nvalid partition" in bare("matrix", *words, status=3, env=slurm).stderr


def test_on_a_partition_of_gpus_a_cell_asks_for_one(bare, slurm, tmp_path):
    """This cluster has none, so a stand-in for sinfo says that it has, and Slurm then refuses."""
    bare.write(tmp_path / "sinfo", "#!/bin/sh\necho 'test* gpu:a100:4'\n").chmod(0o755)
    env = slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = bare("matrix", "bare", "executor=slurm", "device=auto", status=3, env=env)
    assert "the cells ask for them" in done.stderr
    assert "gres" in done.stderr


@pytest.mark.slow
def test_a_cell_has_all_its_time_and_is_then_told_to_ask_for_more(bare, slurm, tmp_path):
    words = ["bare", "precision=fp16", "fault=stay", "executor=slurm", "executor.minutes=1"]
    (cell,) = bare("matrix", *words, out=tmp_path, status=3, env=slurm).cells
    assert "(TIMEOUT). Raise executor.minutes." in cell["reason"]
