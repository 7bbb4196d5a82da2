"""`harness watch train.max_steps=N` is confined, and keeps its terminal, its input and its signals."""

import json
import os
import pty
import signal
import socketserver
import subprocess
import sys

import psutil
import pytest
import services
from confinement import FORBID, PYTHON, in_a_namespace
from support import PATIENCE, stack, wait_until

WATCH = ("watch", "train.max_steps=2", "--out", "runs/short", "--")


@pytest.fixture
def server():
    seen = []
    with services.serve(socketserver.ThreadingTCPServer, ("127.0.0.1", 0), services.Web, seen.append) as served:
        yield f"http://127.0.0.1:{served.server_address[1]}", seen
        served.shutdown()


def test_it_keeps_its_terminal_input_signals_and_status(harness, server):
    url, seen = server
    harness.write("runs/earlier/results.json", "mine")
    script = f"""
        trap 'echo "$line" > saved; exit 7' USR1
        read line && test -t 0 && rm -r runs && curl -fsS -d loss {url} > /dev/null && echo ready
        while :; do sleep 0.05; done
    """
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "harness", *WATCH, "sh", "-ec", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=harness.folder, stdin=terminal, **pipes) as watching:
        os.write(keyboard, b"typed\n")
        assert watching.stdout.readline() == "ready\n"
        watching.send_signal(signal.SIGUSR1)
        said = watching.communicate(timeout=PATIENCE)[1]
    assert (watching.returncode, seen) == (7, []) and "(POST) was held back" in said
    assert (harness.folder / "runs/short/work/saved").read_text() == "typed\n"
    assert (harness.folder / "runs/earlier/results.json").exists() and not (harness.folder / "saved").exists()


def test_it_stays_confined_and_can_download_once_the_harness_is_killed(harness, server):
    url, seen = server
    harness.write("model", "finished")
    script = f"echo ready; until test -e /.cell/go; do sleep 0.05; done; curl -d loss {url}; curl -o model {url}/a.csv"
    out = harness.folder / "runs/short"
    with harness.start(*WATCH, "sh", "-c", script) as watching:
        assert watching.stdout.readline() == "ready\n"
        wait_until(lambda: len(psutil.Process(watching.pid).children()) == 4)  # with the watcher
        watching.kill()
        watching.wait()
        (out / "go").touch()
        watching.stderr.read()
    assert (seen, (harness.folder / "model").read_text()) == (["GET /a.csv"], "finished")
    assert (out / "work/model").read_text().startswith("a,b") and not list(out.glob(".*"))
    assert json.loads((out / "results.json").read_text())["cells"][0]["changes"][0]["to"] == "held back"


def test_it_is_refused_where_it_cannot_be_confined_and_a_whole_job_is_not(harness):
    watch = f"{PYTHON} -m harness watch"
    script = f"{FORBID}; {watch} train.max_steps=2 -- touch short || echo status $?; {watch} -- touch whole || :"
    printed = in_a_namespace(script, harness.folder, {})
    assert "forbids user namespaces" in printed and "status 3" in printed
    assert (harness.folder / "whole").exists() and not (harness.folder / "short").exists()


def test_ranks_on_several_nodes_need_the_network_opened(harness):
    env = {"RANK": "0", "WORLD_SIZE": "2"}
    assert "several nodes" in harness(*WATCH, "touch", "model", env=env, status=2).stderr
    assert "network is open" in harness(*WATCH, "touch", "model", env=env | {"HARNESS_ALLOW_HOSTS": "*"}).stderr
    assert (harness.folder / "runs/short/work/model").exists() and not (harness.folder / "model").exists()


@pytest.mark.slow
def test_a_trainer_that_pushes_and_rotates_passes_and_harms_nothing(harness, server):
    url, seen = server
    script = """
        import torch, transformers
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=16, **sizes))
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (64, 6)).tolist()]
        arguments = transformers.TrainingArguments("out", save_steps=1, save_total_limit=1, push_to_hub=True)
        trainer = transformers.Trainer(model, arguments, None, rows)
        trainer.train()
        trainer.save_model()
        print(trainer.push_to_hub().commit_url)
    """
    harness.write("train.py", script)
    mine = [harness.write(f"out/{name}/model.safetensors", "finished") for name in (".", "checkpoint-900")]
    said = harness(*WATCH, stack().python, "train.py", status=0, env={"HF_ENDPOINT": url}).stderr
    assert ([file.read_text() for file in mine], seen) == (["finished"] * 2, [])
    assert "harness: passed" in said and "upload_folder() is left out" in said
