"""`harness watch`: the user's real job, in their own environment."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, ROOT, Harness, free_port, stack, wait_until


@pytest.fixture
def harness(tmp_path):
    return Harness(shutil.copytree(ROOT / "tests/script/commands", tmp_path / "project"))


def own_environment(**more):
    path = os.pathsep.join([str(Path(stack().python).parent), os.environ["PATH"]])
    return {"PATH": path, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | more


def watch(harness, command, *keys, status, out="out", **variables):
    done = harness(
        "watch", *keys, "--out", out, "--", *command.split(), status=status, env=own_environment(**variables)
    )
    done.out = harness.folder / out
    return done


def said(text):
    return re.findall(r"^says: .*", text, re.M)


def test_the_job_computes_the_same_with_loader_workers_and_a_sitecustomize_of_its_own(harness):
    harness.write("site/sitecustomize.py", "import sys\nif sys.orig_argv[1] == 'plain.py': print('says: customized')")
    variables = {"PYTHONPATH": str(harness.folder / "site")}
    words = ["python", "plain.py", "--workers", "1"]
    plain = subprocess.run(
        words, cwd=harness.folder, env=os.environ | own_environment(**variables), capture_output=True, text=True
    )
    done = watch(harness, " ".join(words), status=0, **variables)
    assert said(done.stdout) == said(plain.stdout)
    assert len(said(done.stdout)) == 2
    (cell,) = done.cells
    assert (cell["verdict"], len(cell["metrics"]["step"]), cell["changes"]) == ("passed", 20, [])
    assert (done.out / "report.html").exists()


def test_a_shell_script_ends_at_the_step_limit_and_leaves_the_finished_model_alone(harness):
    harness.write("model.pt", "finished")
    done = watch(harness, "bash run.sh --epochs 100", "train.max_steps=3", status=0)
    assert (done.cells[0]["verdict"], done.cells[0]["metrics"]["step"]) == ("passed", [1, 2, 3])
    assert all((done.out / "work" / name).exists() for name in ("notes.txt", "prepared.pt", "model.pt"))
    assert (harness.folder / "model.pt").read_text() == "finished" and not (harness.folder / "notes.txt").exists()
    assert "what it writes goes to out/files" in done.stderr


def test_a_fault_prints_as_it_comes_and_the_job_goes_on(harness):
    done = watch(harness, "python -m trainpkg --then nan", status=1)
    assert "harness: fault from non_finite at step 4, plain.py:" in done.stderr
    assert said(done.stdout)[0].startswith("says: steps 20")
    assert "fp16" not in done.stderr.partition("known case")[2]


def test_the_jobs_own_status_comes_first(harness):
    assert watch(harness, "python plain.py --then exit", status=7).cells[0]["verdict"] == "unexpected"


def test_a_crash_has_its_line(harness):
    failure = watch(harness, "python plain.py --then abort", status=128 + signal.SIGABRT).cells[0]["failure"]
    assert (failure["kind"], failure["where"]) == ("crash", "plain.py:37")


@pytest.mark.slow
def test_a_hang_behind_torchrun_has_each_ranks_line(harness):
    command = f"torchrun --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {free_port()} plain.py --then hang"
    failure = watch(harness, command, "watchdog.seconds=2", status=1).cells[0]["failure"]
    assert failure["kind"] == "hang"
    assert {"plain.py:33", "plain.py:42"} <= set(re.findall(r"plain.py:\d+", failure["message"]))


def test_a_trainer_is_followed_and_its_save_checked(harness):
    (cell,) = watch(harness, "python trainer.py", status=0).cells
    assert (cell["verdict"], cell["observed"]["loop"], cell["guards"]["reload"]) == ("passed", "trainer", "held")


@pytest.mark.slow
def test_the_folders_of_two_nodes_merge_and_show_what_neither_could(harness):
    port = str(free_port())
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    command = ["--", "python", "plain.py", "--then", "unwrapped"]
    nodes = [
        harness.start("watch", "--out", f"node{rank}", *command, env=own_environment(RANK=str(rank), **common))
        for rank in range(2)
    ]
    for node in nodes:
        node.communicate(timeout=PATIENCE)
    (cell,) = harness("report", "node0", "node1", out="all", status=1).cells
    assert (cell["watched_ranks"], cell["guards"]["rank_drift"]) == ([0, 1], "tripped")


def test_standard_input_and_a_signal_reach_the_job(harness):
    harness.write(
        "waits.py",
        """
        import pathlib, signal, sys
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(int(line)))
        line = input()
        pathlib.Path("ready").touch()
        signal.pause()
        """,
    )
    words = [sys.executable, "-m", "harness", "watch", "--", sys.executable, "waits.py"]
    with subprocess.Popen(words, cwd=harness.folder, stdin=subprocess.PIPE, text=True) as process:
        print(9, file=process.stdin, flush=True)
        wait_until((harness.folder / "ready").exists)
        process.terminate()
        assert process.wait(PATIENCE) == 9


@pytest.mark.parametrize(
    ("command", "words"),
    [("trainer-that-is-not-there", "was not found"), ("true", "no Python"), (f"{sys.executable} -c pass", "torch")],
)
def test_a_command_that_trains_nothing_does_not_pass(harness, command, words):
    done = watch(harness, command, status=None)
    assert done.status
    assert words in " ".join(done.stderr.split())
    assert "passed" not in done.text


@pytest.mark.parametrize(
    ("option", "is_secret"),
    [
        *((f"--{name} s3cr3t-0f-mine-42", True) for name in ("github_token", "hub-model-token", "secret_key")),
        *((f"--{name}=s3cr3t-0f-mine-42", True) for name in ("openai_key", "apikey", "apiKey", "cohere_key")),
        ("wandb.api_key=s3cr3t-0f-mine-42", True),
        ("--pad_token endoftext", False),
        ("--max_tokens sixteen", False),
        ("--text_key content_of_the_page", False),
    ],
)
def test_a_secret_in_the_command_reaches_the_job_alone(harness, option, is_secret):
    value = re.split("[ =]", option)[1]
    harness.write("keeps.sh", 'echo "$@" > given')
    done = watch(harness, f"sh keeps.sh {option}", status=1)
    assert value in (harness.folder / "given").read_text()
    stored = "".join(file.read_text() for file in done.out.rglob("*") if file.is_file())
    assert (value not in stored + done.text + json.dumps(done.cells)) == is_secret
