"""A confined job cannot change the user's files."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from confinement import AS_A_USER, FORBID, PYTHON, WRITTEN, Project, contents, in_a_namespace
from support import require

EVERY_WAY = """
test "$(pwd -P)" = "$HERE" && test ! -e out/checkpoint-900 && test ! -e data/moved
echo changed > "$HERE/keep.txt" && grep -q changed keep.txt && echo " and more" >> notes.txt
rm -r gone.txt old && test ! -e "$HERE/old" && mkdir old && test ! -e old/a
mkdir ../beside && echo new > ../beside/new.txt && chmod 500 ../beside
echo new > out/model && test -e "$CELL/checkpoints/model" && echo real > "$CELL/logs/real.txt"
grep -q mine "$HF_HOME/model" && echo short > "$HF_HOME/model" && echo short > "$HF_HOME/new" && rm "$TORCH_HOME/model"
echo short > ../symbolic && echo short > ../hard
grep -q mine /dev/shm/model && echo short > /dev/shm/model && echo short > /dev/shm/new && echo > /dev/null
python "import multiprocessing; multiprocessing.Lock()"
test -e runs/earlier && rm -r runs && mkdir runs
"""
ALL_WRITTEN = WRITTEN | {"keep.txt", "notes.txt", "out/model"}
OTHER_PLACES = (
    "mount -t tmpfs shm /dev/shm; mkdir ../hub ../torch ../linked; "
    "echo mine | tee /dev/shm/model ../hub/model ../torch/model ../linked/one ../linked/two; "
    "ln -s linked/one ../symbolic; ln ../linked/two ../hard"
)
UNTOUCHED = 'test "$(cat /dev/shm/* ../hub/* ../torch/* ../linked/* | xargs)" = "mine mine mine mine mine"'
TRAINING = """
    import torch, transformers
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=16, **sizes))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (64, 6)).tolist()]
    arguments = transformers.TrainingArguments("out", save_steps=2, save_total_limit=1)
    transformers.Trainer(model, arguments, None, rows).train()
"""


def as_in_docker(home, place):
    """Mounts an overlay there, which no other overlay can write to. Nor can it to NFS."""
    layers = f"lowerdir={place},upperdir={home}/upper,workdir={home}/work,userxattr"
    return f"mkdir {home}/upper {home}/work; mount -t overlay -o {layers} overlay {place}"


@pytest.fixture
def project(bare, tmp_path):
    return Project(bare, tmp_path)


@pytest.mark.parametrize(("user", "uid"), [("", 0), (AS_A_USER, 1234)], ids=["root", "user"])
def test_ranks_and_their_programs_share_one_overlay_of_every_place(project, user, uid):
    protected = '! (echo changed > "$CELL/config.json")' if uid else ":"
    commands = f'{EVERY_WAY}chmod 444 "$CELL/config.json" && {protected}'
    first = f"{OTHER_PLACES}; chmod 555 out/checkpoint-900"
    project.run(commands, "precision=fp32 parallel=ddp", first=first, user=user, then=UNTOUCHED)
    project.check()
    assert (project.result["metrics"]["uid"], project.result["metrics"]["hid"]) == (uid, [True, True])
    assert contents(project.cell / "work").keys() == ALL_WRITTEN | {"rank1.txt"}
    assert (project.cell / "work/notes.txt").read_text() == "mine and more\n"
    assert (project.cell / "checkpoints/model").exists() and (project.cell / "logs/real.txt").exists()
    assert (project.cell / "work/../beside/new.txt").exists() and not (project.home / "beside").exists()


def test_a_writable_folder_is_really_written(project):
    project.configure(script={"writable": ["made/anew"]}, allowed_later=["open"])
    project.run("echo real | tee open/real.txt made/anew/real.txt", user=AS_A_USER)
    project.check({"open/real.txt": b"real\n", "made/anew/real.txt": b"real\n"})
    assert project.result["metrics"]["hid"] == [True, False]


@pytest.mark.parametrize("user", ["", AS_A_USER], ids=["root", "user"])
def test_a_mount_in_the_working_folder_is_overlaid_or_read_only(project, user):
    mount = "mount -t tmpfs disk disk; echo mine > disk/rows.txt; head -c 2000000 /dev/zero > ../big"
    commands = """
        grep -q mine disk/rows.txt && echo changed > disk/rows.txt && echo changed > keep.txt && rm old/a/b.txt
        test -s ../big && (echo changed > ../big || :)
    """
    project.run(commands, "precision=fp32 cold=true", first=mount, user=user, then="grep -q mine disk/rows.txt")
    project.check()
    assert (project.home / "big").stat().st_size == 2000000
    assert contents(project.cell / "work").keys() == WRITTEN | {"disk/rows.txt", "keep.txt"}


def test_a_teams_folder_can_be_changed_and_what_cannot_is_not_the_jobs_fault(project):
    require(os.geteuid() == 0, "root, to give files another group")
    (project.folder / "large").write_bytes(bytes(2_000_000))
    subprocess.run(["chgrp", "-R", "4321", project.folder], check=True)
    project.run("echo changed > keep.txt && echo new > old/a/new.txt && rm -r old", user=AS_A_USER, kinds=())
    project.check()
    assert contents(project.cell / "work").keys() == WRITTEN | {"keep.txt"}
    shutil.rmtree(project.out)
    (project.folder / "scenarios/bare/job.py").write_text("def main(job):\n    open('large', 'w')\n")
    project.run("", user=AS_A_USER, kinds=())
    assert project.result["verdict"] == "unsupported" and "sg GROUP" in project.result["reason"]


def test_a_killed_rank_leaves_only_ordinary_files(project):
    project.run("rm -r old gone.txt; kill -9 $PPID", user=AS_A_USER)
    assert project.result["failure"]["kind"] == "crash"
    assert contents(project.folder) == project.before and contents(project.cell / "work").keys() == WRITTEN
    project.check_tidiness()


def test_results_on_a_file_system_that_an_overlay_refuses_get_their_files_afterwards(project):
    keep = f'{UNTOUCHED}; test "$(cd ../upper; echo * */*)" = "runs runs/first"; umount -l "$PWD"; cd "$PWD"'
    keep += "; cp -a ../upper/runs/first runs"
    first = f'{OTHER_PLACES}; {as_in_docker(project.home, ".")}; cd "$PWD"'
    with tempfile.TemporaryDirectory() as temporary:  # pytest's own folders are too long for a socket's path
        project.variables["TMPDIR"] = temporary
        project.run(EVERY_WAY, first=first, user=AS_A_USER, then=keep)
        assert not list(Path(temporary).iterdir())
    project.check()
    assert contents(project.cell / "work").keys() == ALL_WRITTEN and (project.cell / "checkpoints/model").exists()


def test_a_machine_that_forbids_namespaces_refuses_before_any_work(project):
    harness = f"{PYTHON} -m harness"
    script = f"{FORBID}; {harness} matrix bare --out out/new || echo status $?"
    refusal, status = in_a_namespace(script, project.folder, project.variables).splitlines()
    assert "forbids user namespaces" in refusal and "sysctl user.max_user_namespaces=" in refusal
    assert status == "status 3" and not (project.folder / "out/new").exists()
    assert refusal.removeprefix("harness: ") in in_a_namespace(
        f"{FORBID}; {harness} doctor", project.folder, project.variables
    )


@pytest.mark.slow
def test_a_training_goes_on_from_what_the_mirror_left_also_where_the_overlay_is_elsewhere(harness):
    harness.write("train.py", TRAINING)
    harness("run", "script", "script.path=train.py", "train.max_steps=2", out="runs/run", status=0)
    run = harness.folder / "runs/run"
    (run / "checkpoints/checkpoint-4").mkdir()
    (run / "checkpoints/checkpoint-4/config.json").touch()
    (run / "work/train.py").symlink_to(run / ".scratch/outside/train.py")
    resume = f"{PYTHON} -m harness run script train.max_steps=4 --resume --out runs/run"
    script = f"{as_in_docker(harness.folder, 'runs')}; {resume}; ls -d runs/run/checkpoints/*/complete"
    printed = in_a_namespace(script, harness.folder, {})
    assert "Going on from checkpoint-2" in printed
    assert printed.endswith("results.json\nruns/run/checkpoints/checkpoint-4/complete\n"), printed
    assert not (harness.folder / "out").exists()
