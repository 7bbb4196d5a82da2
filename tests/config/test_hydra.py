"""Hydra's habits: a project's conf/, `${...}`, `~key` and --multirun."""

import json

import pytest
import yaml

from harness.controller.config.arguments import parse
from harness.controller.config.plan import plan_matrix, plan_multirun, plan_run
from harness.errors import InputError

FILES = {
    "corpus.txt": "some text",
    "conf/nightly.yaml": """
        defaults: [{lora: small}, {precision: fp16}, _self_]
        seed: 7
        trainer: {warmup_steps: 3}
        """,
    "conf/lora/small.yaml": "rank: 2",
    "conf/lora/large.yaml": "defaults: [small, _self_]\nrank: 32\nalpha: ${.rank}",
    "conf/experiment/wide.yaml": """
        # @package _global_
        defaults:
          - override /lora: large
          - override /precision: bf16
          - override /parallel: ddp
        ranks: 4
        precision: {weights: fp32}
        data: {train: corpus.txt}
        trainer:
          run_name: ${oc.env:WHO}-${precision.dtype}-${seed}
        """,
    "conf/experiment/short.yaml": "# @package _global_\ntrain: {max_steps: 2}",
    "conf/experiment/headless.yaml": "seed: 1",
    "conf/typo.yaml": "train: {max_step: 2}",
    "conf/needy.yaml": "data:\n  train: ???",
    "conf/plain.yaml": "precision: bf16",
    "conf/folders.yaml": "hydra: {run: {dir: here}}",
    "conf/lost.yaml": "defaults: [{lora: huge}]",
    "conf/dangling.yaml": "trainer:\n  run_name: ${nothing}",
}


@pytest.fixture(autouse=True)
def project(harness, monkeypatch):
    for name, text in FILES.items():
        harness.write(name, text)
    monkeypatch.setenv("WHO", "ada")
    monkeypatch.chdir(harness.folder)


def config(words):
    return plan_run(parse(words.split()))[-1].config


def test_a_config_an_experiment_and_the_command_line_lie_over_each_other(harness):
    words = ["run", "lora", "--config-name", "nightly", "+experiment=wide", "seed=9", "~trainer.warmup_steps", "--cfg"]
    found = yaml.safe_load(harness(*words, status=0).stdout)
    assert (found["lora"]["rank"], found["lora"]["alpha"], found["ranks"]) == (32, 32.0, 4)
    assert found["precision"] == {"dtype": "bf16", "autocast": "bf16", "weights": "fp32", "adapters": "fp32"}
    assert found["parallel"]["engine"] == "ddp"
    assert found["trainer"] == {"run_name": "ada-bf16-9"}
    assert found["data"]["train"] == str(harness.folder / "corpus.txt")


def test_groups_are_chosen_replaced_and_deleted():
    assert config("lora lora=large lora.rank=4")["lora"]["alpha"] == 4
    assert config("lora +experiment=wide lora=small precision=fp32")["lora"]["rank"] == 2
    assert config("lora -cn nightly")["precision"]["dtype"] == "fp16"
    bare = config("lora --config-name=nightly.yaml ~lora ~precision ~seed")
    assert (bare["lora"]["rank"], bare["precision"]["dtype"], bare["seed"]) == (8, "fp32", 0)
    assert config("lora +experiment=short ~train.max_steps")["train"]["max_steps"] is None


def test_config_yaml_is_read_only_for_the_scenario_that_it_names(harness):
    harness.write("conf/config.yaml", "seed: 5\noptimizer: adam")
    said = harness("run", "lora", "--cfg", status=0)
    assert yaml.safe_load(said.stdout)["seed"] == 0
    assert "conf/config.yaml is not read" in said.stderr
    harness.write("conf/config.yaml", "scenario: lora\nseed: 5")
    assert [config(words)["seed"] for words in ("lora", "script", "lora -cn null")] == [5, 0, 0]


def test_references_follow_each_cell_and_reach_a_script():
    tasks = plan_matrix(parse(["lora", "parallel=single", "variant=default", "trainer.run_name=${precision.dtype}"]))
    assert [task.config["trainer"]["run_name"] for task in tasks] == ["fp32", "fp16", "bf16"]
    assert config("script seed=${data.max_length}")["trainer"]["seed"] == 256
    assert config("lora seed=${oc.env:UNSET_HERE,3}")["seed"] == 3
    assert config("lora lora.modules_to_save=${lora.targets}")["lora"]["modules_to_save"] == ["all-linear"]
    assert config(r"lora trainer.run_name=\${seed}")["trainer"]["run_name"] == "${seed}"


def test_a_dollar_for_the_script_stays(harness):
    harness.write("train.py", "")
    said = harness("run", "--cfg", "--", "A=${seed}", "python", "train.py", "x=${seed}", "-m", "y=1,2", status=0)
    found = yaml.safe_load(said.stdout)
    assert (found["env"], found["script"]["command"]) == ({"A": "${seed}"}, "python train.py 'x=${seed}' -m y=1,2")
    assert config("script script.args=[x=${seed}]")["script"]["args"] == ["x=${seed}"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("+experiment=wdie", 'Did you mean "wide"?'),
        ("-cn nigthly", 'Did you mean "nightly"?'),
        ("+experiment=headless", "# @package _global_"),
        ("-cn typo", 'conf/typo.yaml: lora has no key "train.max_step". Did you mean "train.max_steps"?'),
        ("-cn needy", "Add data.train=VALUE"),
        ("-cn plain", "override /precision"),
        ("-cn folders", "--out"),
        ("-cn lost", "Could not find 'lora/huge'"),
        ("-cn dangling", "'nothing' not found"),
        ("seed=${seed}", "seed: "),
        ("seed=${train.lr}", "takes a whole number"),
        ("pins=[${seed},-]", "not a requirement"),
        ("~seed", "must have a value"),
        ("~trainer.warmup_stpes", "nothing sets"),
        ("seed=1,2", "Add -m"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(InputError) as error:
        config(f"lora {words}")
    assert message in str(error.value)


def test_under_multirun_a_comma_sweeps_text_too_but_no_list():
    jobs = plan_multirun(parse(["lora", "trainer.optim=sgd,adafactor", "lora.targets=q_proj,v_proj", "env.A=0,1"]))
    assert [task.config["trainer"]["optim"] for (task,) in jobs] == ["sgd", "adafactor"]


@pytest.mark.slow
def test_multirun_gives_each_job_a_folder_and_goes_on(harness):
    ran = harness("run", "-m", "lora", "+experiment=short", "lora=small,large", "device=cpu", out="out", status=0)
    assert [(cell["dir"], cell["swept"]) for cell in ran.cells] == [("0", {"lora": "small"}), ("1", {"lora": "large"})]
    adapters = [next(ran.out.glob(f"{number}/*/adapter_config.json")) for number in (0, 1)]
    assert [json.loads(file.read_text())["r"] for file in adapters] == [2, 32]
    first = ran.cells[0]
    (ran.out / "1").rename(harness.folder / "aside")
    again = harness("run", "--resume", out="out", status=0)
    assert again.cells[0] == first
    assert again.cells[1]["verdict"] == "passed" and (ran.out / "1/run.json").exists()
    harness.write("conf/lora/large.yaml", "rank: 16")
    assert "began with lora.rank=32" in harness("run", "--resume", out="out", status=2).stderr
