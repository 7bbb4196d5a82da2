"""Scripts in several styles. Each is a copy of the scenario, so that one matrix, with one import, runs them all."""

import json
import random
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import Harness

from harness.errors import Unsupported
from harness.runtime.integrations.transformers.split import Split, divide

PARSED = "--files data/*.jsonl --tag 1.10 --output_dir out --bf16 --per_device_train_batch_size 2"
PARSED += " --gradient_accumulation_steps 2 --learning_rate 0.002 --eval_strategy steps --logging_steps 4"
# For each copy: its script, the script's arguments, and its precisions and engines.
COPIES = {
    "parsed": ("parsed.py", PARSED, "fp32", "single zero3"),
    "hard-coded": ("hard_coded.py", "", "fp32", "single fsdp"),
    "subclass": ("subclass.py", "none", "fp32", "single ddp"),
    "summed": ("subclass.py", "summed", "fp32", "single ddp"),
    "averaged": ("subclass.py", "averaged", "fp32", "single ddp"),
    "odd": ("subclass.py", "odd", "fp32", "single ddp"),
    "hang": ("subclass.py", "hang", "fp32", "ddp"),
    "sft": ("sft.py", "", "fp32", "single ddp"),
    "dpo": ("dpo.py", "", "fp32", "single ddp"),
    "loop": ("own_loop.py", "", "fp32 bf16", "ddp"),
    "diverges": ("own_loop.py", "1e30", "fp32", "single"),
    "accelerated": ("accelerated.py", "", "bf16", "ddp"),
    "twice": ("twice.py", "", "fp16", "ddp"),
    "evaluate": ("twice.py", "evaluate", "bf16", "ddp"),
    "unlimited": ("scenarios/mine/sample/train.py", "", "fp32", "single"),
    "refused": ("parsed.py", "--tag x", "fp32", "single"),
}
IN_A_MATRIX = {
    "hang": {"watchdog.seconds": 3},
    "unlimited": {"train.max_steps": None, "trainer.learning_rate": 0.02, "script.args": ["--largest 8"]},
}
GIVEN = ["train.lr=5e-5", "train.epochs=2", "script.args=[--tag,1.10,True]"]
USERS_FILES = ("keep.txt", "notes.txt", "old/a/b.txt", "earlier/model.safetensors", "earlier/tokenizer.json")


def contents(folder):
    paths = [path for path in folder.rglob("*") if "scenarios" not in path.relative_to(folder).parts]
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("home") / "project")
    shutil.copytree(Path(__file__).with_name("scripts"), harness.folder, ignore=shutil.ignore_patterns("__pycache__"))
    chance, lines = random.Random(0), []
    for _ in range(48):
        tokens, hidden = [chance.randrange(3, 32) for _ in range(12)], chance.randrange(1, 11)
        lines.append(json.dumps({"input_ids": tokens, "labels": [-100] * hidden + tokens[hidden:]}) + "\n")
    harness.write("data/rows.jsonl", "".join(lines))
    for name in (*USERS_FILES, "earlier/checkpoint-900/trainer_state.json"):
        harness.write(name, "the user's own")
    harness("new", "mine", "--from", "script", status=0)
    for name, (script, words, precisions, engines) in COPIES.items():
        file = shutil.copytree(harness.folder / "scenarios/mine", harness.folder / "scenarios" / name) / "scenario.yaml"
        scenario = yaml.safe_load(file.read_text())
        scenario["config"]["script"] |= {"path": f"../../{script}", "args": words.split()}
        scenario["matrix"]["base"] |= {"precision": precisions.split(), "parallel": engines.split()}
        scenario["matrix"]["set"] |= {"guards.agreement": "single" in engines} | IN_A_MATRIX.get(name, {})
        file.write_text(yaml.safe_dump(scenario))
    return harness


@pytest.fixture(scope="module")
def matrix(project, tmp_path_factory):
    before = contents(project.folder.parent)
    words = [*COPIES, "pins=[trl==1.20.0]", "--jobs", 1]
    run = project("matrix", *words, out=tmp_path_factory.mktemp("out"), env={"PYTHONDONTWRITEBYTECODE": ""})
    run.before, run.after = before, contents(project.folder.parent)
    return run


def passed(matrix, **fields):
    cells = [cell for cell in matrix.cells if fields.items() <= cell.items()]
    assert cells and [cell["reason"] for cell in cells if cell["verdict"] != "passed"] == []
    return cells


@pytest.mark.parametrize("name", ["parsed", "hard-coded", "subclass", "sft"])
def test_a_style_runs_six_steps_alike_on_one_rank_and_on_two(matrix, name):
    one, two = passed(matrix, scenario=name)
    assert (one["observed"]["dtype"], two["observed"]["ranks"]) == ("float32", 2)
    assert one["metrics"]["step"] == [1, 2, 3, 4, 5, 6]
    assert two["metrics"]["loss"] == pytest.approx(one["metrics"]["loss"], rel=1e-4)


def test_the_script_keeps_its_own_settings_and_sees_the_cells(matrix):
    assert matrix.cell(scenario="hard-coded", parallel="single")["metrics"]["learning_rate"][:3] == [0, 1.5e-3, 3e-3]
    cell = matrix.cell(scenario="parsed", parallel="single")
    seen = json.loads((matrix.out / cell["dir"] / "work/out/seen.json").read_text())
    assert seen == {"argv": PARSED.split(), "bf16": False}
    state = json.loads((matrix.out / cell["dir"] / "checkpoints/checkpoint-6/trainer_state.json").read_text())
    assert [entry["step"] for entry in state["log_history"] if "eval_loss" in entry] == [4, 6]


def test_nothing_outside_the_cells_is_written(matrix):
    assert matrix.after == matrix.before
    for cell in passed(matrix, scenario="hard-coded"):
        work = matrix.out / cell["dir"] / "work"
        written = {str(path) for path, data in contents(work.resolve()).items() if data}
        assert {"out/model.safetensors", "earlier/model.safetensors", "earlier/tokenizer.json", "shell.txt"} <= written
        assert (work / "../elsewhere/deep/hard_coded.py").is_file()
        assert json.loads((work / "seen.json").read_text())["shell"] == 0
        assert (work / "keep.txt").read_text() == "changed\n"
        assert not (work / "old").exists() and not (work / "earlier/checkpoint-900").exists()
        assert (matrix.out / cell["dir"] / "checkpoints/checkpoint-6/complete").is_file()
        assert "checkpoints" in [change["what"] for change in cell["changes"]]
        assert [path for path in (matrix.out / cell["dir"] / "files").rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize("name", ["summed", "averaged"])
def test_a_loss_that_depends_on_the_split_trips_agreement(matrix, name):
    cell = matrix.cell(scenario=name, parallel="ddp")
    assert (cell["metrics"]["micro_batch_size"], cell["metrics"]["accumulation"]) == (3, 2)
    assert (cell["failure"]["kind"], cell["failure"]["type"]) == ("guard", "agreement")


def test_pairs_of_rows_are_compared(matrix):
    failure = matrix.cell(scenario="dpo", parallel="ddp")["failure"]
    assert (failure["type"], failure["step"], "is 0.346574, but 0.693147" in failure["message"]) == (
        "agreement",
        1,
        True,
    )


def test_a_batch_that_does_not_divide_stays_whole_on_each_rank_and_is_compared(matrix):
    cell = matrix.cell(scenario="odd", parallel="ddp")
    assert (cell["verdict"], cell["metrics"]["batch_size"], cell["guards"]["agreement"]) == ("passed", 18, "held")


def test_a_hang_shows_each_rank_in_the_script(matrix, project):
    lines = (project.folder / "subclass.py").read_text().splitlines()
    waits, goes_on = (next(n for n, line in enumerate(lines, 1) if word in line) for word in (".recv(", ".weight *"))
    failure = matrix.cell(scenario="hang")["failure"]
    assert (failure["kind"], failure["step"]) == ("hang", 3)
    first, second = failure["message"].split("; rank 1")
    assert f"subclass.py:{waits} in training_step" in first and f"subclass.py:{goes_on} in compute_loss" in second


def test_a_loop_passes_only_for_what_was_observed(matrix):
    (cell,) = passed(matrix, scenario="loop", precision="fp32")
    assert (cell["observed"]["engine"], cell["metrics"]["optimizer_steps"]) == ("DistributedDataParallel", 6)
    events = (matrix.out / cell["dir"] / "logs/rank1.events.jsonl").read_text().splitlines()
    assert {event["done"] for event in map(json.loads, events) if event["event"] == "progress"} >= set(range(1, 7))
    cell = matrix.cell(scenario="loop", precision="bf16")
    assert cell["verdict"] == "unsupported" and "dtype was float32, not bfloat16" in cell["reason"]
    assert passed(matrix, scenario="accelerated")[0]["observed"]["dtype"] == "bfloat16"


def test_a_loop_that_ruins_its_weights_trips_a_guard(matrix):
    assert matrix.cell(scenario="diverges")["failure"]["type"] == "non_finite"


def test_two_trainers_divide_once_and_a_shorter_script_is_not_lengthened(matrix):
    (cell,) = passed(matrix, scenario="twice")
    assert (cell["metrics"]["step"], cell["metrics"]["micro_batch_size"]) == ([1, 2], 2)


def test_a_script_that_only_evaluates_is_observed(matrix):
    (cell,) = passed(matrix, scenario="evaluate")
    assert cell["observed"]["dtype"] == "bfloat16" and cell["metrics"]["eval_loss_before"] > 0


def test_the_scripts_own_complaint_about_its_arguments_is_shown(matrix):
    assert "the following arguments are required: --files" in matrix.cell(scenario="refused")["reason"]


def test_the_sample_runs_to_its_own_end_with_no_limit_and_an_option_wins_over_it(matrix):
    (cell,) = passed(matrix, scenario="unlimited")
    assert (len(cell["metrics"]["loss"]), cell["metrics"]["learning_rate"][0]) == (8, 0.02)
    assert (matrix.out / cell["dir"] / "work/sums/model.safetensors").is_file()


def test_only_the_keys_that_were_given_become_options(harness):
    usual, given = (yaml.safe_load(harness("run", "script", "--cfg", *words).stdout) for words in ([], GIVEN))
    assert (usual["trainer"], usual["train"]["max_steps"]) == ({}, None)
    assert given["trainer"] == {"learning_rate": 5e-5, "num_train_epochs": 2, "max_steps": -1}
    assert given["script"]["args"] == ["--tag", "1.10", "True"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["script.path=absent.py"], "absent.py does not exist"),
        (["script.path=broken.py"], "broken.py line 2 is not valid Python"),
        (["script.path=broken.py", "model.path=gpt2"], "model.path does not reach a script"),
    ],
)
def test_bad_input_is_refused_at_once(harness, words, complaint):
    harness.write("broken.py", "import torch\ndef train(:\n")
    assert complaint in harness("run", "script", *words, status=2).stderr
    assert not (harness.folder / "runs").exists()


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 6), st.sampled_from([None, *Split._fields]))
def test_a_split_keeps_the_batch_and_adds_no_accumulation(size, accumulation, ranks, vary):
    if size * accumulation % ranks:
        with pytest.raises(Unsupported):
            divide(Split(size, accumulation), ranks, vary=vary)
        return
    split = divide(Split(size, accumulation), ranks, vary=vary)
    assert ranks * split.micro_batch_size * split.accumulation == size * accumulation
    assert accumulation > 1 or split.accumulation == 1
    assert split.micro_batch_size <= (2 * size if vary and size > 1 and ranks > 1 else size)
