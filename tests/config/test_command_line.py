"""Overrides as people type them, and mistakes as people make them. No stack is needed for either."""

import json

import pytest
import yaml

from harness.controller.config.arguments import parse
from harness.controller.config.plan import plan_matrix


def config(harness, *words):
    return yaml.safe_load(harness("run", "lora", *words, "--cfg", status=0).stdout)


def test_values_need_no_quoting(harness):
    corpus = harness.write("语料 (新), v=2/${a}.txt", "some text")
    found = config(
        harness,
        "data.train=语料 (新), v=2/${a}.txt",
        "lora.targets=q_proj,v_proj",
        "lora.modules_to_save=[embed_tokens, lm_head]",
        "pins=[peft==0.13.2,numpy>=1.26,<2]",
        "train.lr=1e-4",
        "+merge=true",
        "precision=bf16",
        "precision.weights=float32",
        "trainer.save_strategy=no",
        "trainer.run_name=007",
        "trainer.weight_decay=1e-2",
        "trainer.lr_scheduler_kwargs={min_lr: 1e-5}",
        "trainer.lr_scheduler_kwargs.num_cycles=2",
        "env.VERSION=1.10",
    )
    assert found["data"]["train"] == str(corpus)
    assert found["lora"]["targets"] == ["q_proj", "v_proj"]
    assert found["lora"]["modules_to_save"] == ["embed_tokens", "lm_head"]
    assert found["pins"] == ["peft==0.13.2", "numpy>=1.26,<2"]
    assert (found["train"]["lr"], found["merge"]) == (0.0001, True)
    assert found["precision"] == {"dtype": "bf16", "autocast": "bf16", "weights": "fp32", "adapters": "fp32"}
    assert found["env"] == {"VERSION": "1.10"}
    assert found["trainer"] == {
        "save_strategy": "no",
        "run_name": "007",
        "weight_decay": 0.01,
        "lr_scheduler_kwargs": {"min_lr": 1e-5, "num_cycles": 2},
    }


def test_the_command_line_wins_over_a_variant(harness):
    found = config(harness, "variant=load-fp32", "precision=fp16", "precision.weights=bf16")
    assert (found["precision"]["weights"], found["precision"]["autocast"]) == ("bf16", "none")


def test_a_deepspeed_config_may_have_the_old_names(harness):
    zero = {"stage": 3, "stage3_gather_fp16_weights_on_model_save": True}
    file = harness.write("ds.json", json.dumps({"bfloat16": {"enabled": True}, "zero_optimization": zero}))
    reference, task = plan_matrix(parse(["lora", "variant=default", "precision=bf16", f"deepspeed.config={file}"]))
    assert reference.deepspeed is None
    assert task.deepspeed["zero_optimization"] == {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True}
    assert "sets bf16.enabled to true" in harness("run", "lora", "deepspeed.config=ds.json", status=2).stderr


def test_a_deepspeed_config_implies_its_stage(harness):
    harness.write("ds.json", "\ufeff" + json.dumps({"zero_optimization": {"stage": 3}}))
    assert config(harness, "deepspeed.config=ds.json")["parallel"]["engine"] == "zero3"


@pytest.mark.parametrize("word", ["ranks=4", "deepspeed.config={}/ds.json"])
def test_each_cells_rerun_command_plans_that_cell(harness, word):
    harness.write("ds.json", json.dumps({"zero_optimization": {"stage": 2}}))
    tasks = plan_matrix(parse(["lora", "variant=half-float,use-deepspeed", word.format(harness.folder)]))
    assert len(tasks) > 1
    for task in tasks:
        again = plan_matrix(parse(task.words))[-1]
        assert (again.cell, again.ranks, again.deepspeed) == (task.cell, task.ranks, task.deepspeed)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu lora", 'Did you mean "run"?'),
        ("run lroa", 'Did you mean "lora"?'),
        ("run lora train.max_step=3", 'Did you mean "train.max_steps"?'),
        ("run lora lr=3", 'Did you mean "train.lr"?'),
        ("matrix precison=fp16", 'Did you mean "precision"?'),
        ("matrix lora precision=fp61", "Choices: bf16, fp16, fp32"),
        ("matrix lora parallel=zero-2", 'Did you mean "zero2"?'),
        ("matrix lora variant=half-flaot", 'Did you mean "half-float"?'),
        ("run lora device=gpu", "Choices: auto, cpu, cuda"),
        ("run lora data.train=corpsu.txt", 'Did you mean "corpus.txt"?'),
        ("run lora model.path=./modle", "does not exist"),
        ("run lora train.max_steps=ten", 'takes a whole number, not "ten"'),
        ("run lora train.lr=nan", "takes a number"),
        ("run lora lora.rank=0", "must be at least 1"),
        ("run lora precision=fp16 precision.dtype=fp32", "Use precision=NAME"),
        ("run lora data.train=~corpus.txt", "does not exist"),
        ("run lora parallel=zero2 deepspeed.options.fp16=false", "must be an object"),
        ("run lora lora=8", "is a section"),
        ("run lora precision=fp16,bf16", "A run is one cell"),
        ("run lora ranks=2", "Add parallel=ddp"),
        ("run lora parallel=ddp train.batch_size=6 train.micro_batch_size=2", "Use a multiple of 4, such as 8"),
        ("run lora deepspeed.config=ds.json parallel=zero3", "contradicts"),
        ("run lora deepspeed.config=ds.json", "sets fp16.enabled to true"),
        ("run lora deepspeed.config=corpus.txt", "line 1, column 1: broken JSON"),
        ("run lora data.train=broken.jsonl", "broken.jsonl line 2"),
        ("run lora pins=peft=0.3", "not a requirement"),
        ("run lora --resume", "needs --out"),
        ("run lora --resume --out nothing", "no run to resume"),
        ("run lora --out .", "never overwritten"),
    ],
)
def test_a_mistake_is_refused_before_any_stack_is_built(harness, tmp_path_factory, words, message):
    harness.write("corpus.txt", "some text")
    harness.write("broken.jsonl", '{"text": "one"}\n{"text": two}\n')
    harness.write("ds.json", json.dumps({"zero_optimization": {"stage": 2}, "fp16": {"enabled": True}}))
    cache = tmp_path_factory.mktemp("cache")
    finished = harness(*words.split(), status=2, env={"HARNESS_CACHE": str(cache)})
    assert message in finished.stderr
    assert "Traceback" not in finished.text
    assert not list(cache.iterdir())
    assert not (harness.folder / "runs").exists()
