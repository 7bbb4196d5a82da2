"""The `xcomposer` scenario, through the command line."""

import json

import pytest
from support import ROOT

SAMPLE = ROOT / "scenarios/xcomposer/sample"
ROWS = json.loads((SAMPLE / "train.json").read_text(encoding="utf-8"))


def weight_names(path):
    with path.open("rb") as file:
        return set(json.loads(file.read(int.from_bytes(file.read(8), "little")))) - {"__metadata__"}


def test_the_case_fails_at_step_three_and_each_fix_holds(harness):
    variants = "variant=float-padding,matching-padding,explicit-autocast,deepspeed-autocast,load-bf16"
    cheaply = ("train.max_steps=3", "answers.count=0", "ranks=1")  # the scenario's own matrix has two ranks
    done = harness("matrix", "xcomposer", variants, *cheaply, out="out", status=0)
    verdicts = {
        "float-padding": "reproduced",
        "load-bf16": "reproduced",
        **dict.fromkeys(["matching-padding", "explicit-autocast", "deepspeed-autocast"], "fixed"),
    }
    for parallel in ("zero2", "zero3"):
        assert {cell["variant"]: cell["verdict"] for cell in done.cells if cell["parallel"] == parallel} == verdicts
        broken = done.cell(variant="float-padding", parallel=parallel)
        assert (len(broken["metrics"]["loss"]), broken["failure"]["step"]) == (2, 3)
        assert "float != c10::BFloat16" in broken["failure"]["message"]
    for parallel in ("single", "ddp"):
        assert done.cell(variant="float-padding", parallel=parallel)["verdict"] == "passed"


def test_engines_agree_when_one_rank_has_no_image(harness):
    # One row of four has images, so in any order one rank has none, and the other has a micro-batch without.
    harness.write("four.json", json.dumps([ROWS[9], ROWS[10], ROWS[14], ROWS[17]]))
    harness.write("three.json", json.dumps(ROWS[9:12]))
    done = harness(
        *("matrix", "xcomposer", "variant=default", "precision=fp32", "parallel=single,ddp,fsdp,zero3"),
        *("data.train=four.json", "data.eval=three.json", f"data.root={SAMPLE}", "fix_vit=false", "img_size=56"),
        *("train.micro_batch_size=1", "train.max_steps=2", "train.lr=1e-3", "answers.max_new_tokens=2"),
        out="out",
        status=0,
    )
    single = done.cell(parallel="single")
    assert single["metrics"]["eval_loss"] < single["metrics"]["eval_loss_before"]
    assert [cell["verdict"] for cell in done.cells] == ["passed"] * 4
    for cell in done.cells:
        for name in ("loss", "grad_norm", "eval_loss_before", "eval_loss"):
            assert cell["metrics"][name] == pytest.approx(single["metrics"][name], rel=1e-4)
        folder = done.out / cell["dir"]
        assert weight_names(folder / "model/model.safetensors") == weight_names(folder / "base/model.safetensors")
        assert (folder / "answers.jsonl").read_bytes() == (done.out / single["dir"] / "answers.jsonl").read_bytes()
