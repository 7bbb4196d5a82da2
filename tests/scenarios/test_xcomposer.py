"""The `xcomposer` scenario, through the command line."""

import json

import pytest
from support import ROOT, Harness

from harness.controller.config.catalog import load_scenario

SAMPLE = ROOT / "scenarios/xcomposer/sample"
ROWS = json.loads((SAMPLE / "train.json").read_text(encoding="utf-8"))
QUICK_CASES = {name: case for name, case in load_scenario("xcomposer").cases.items() if not case.extended}


def weight_names(path):
    with path.open("rb") as file:
        return set(json.loads(file.read(int.from_bytes(file.read(8), "little")))) - {"__metadata__"}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    variants = ",".join(variant for case in QUICK_CASES.values() for variant, _ in case.variants)
    cheaply = ("train.max_steps=3", "answers.count=0", "ranks=1")  # the scenario's own matrix has two ranks
    harness = Harness(tmp_path_factory.mktemp("xcomposer"))
    return harness("matrix", "xcomposer", f"variant={variants}", *cheaply, out="out", status=0)


@pytest.mark.parametrize("case", QUICK_CASES)
def test_each_case_is_reproduced_and_fixed(cases, case):
    verdicts = {(cell["role"], cell["verdict"]) for cell in cases.cells if cell["case"] == case}
    assert {("broken", "reproduced"), ("fix", "fixed")} <= verdicts


def test_float_padding_fails_at_step_three_and_each_fix_holds(cases):
    verdicts = {
        "float-padding": "reproduced",
        "load-bf16": "reproduced",
        **dict.fromkeys(["matching-padding", "explicit-autocast", "deepspeed-autocast"], "fixed"),
    }
    for parallel in ("zero2", "zero3"):
        assert {cell["variant"]: cell["verdict"] for cell in cases.cells if cell["parallel"] == parallel} == verdicts
        broken = cases.cell(variant="float-padding", parallel=parallel)
        assert (len(broken["metrics"]["loss"]), broken["failure"]["step"]) == (2, 3)
        assert "float != c10::BFloat16" in broken["failure"]["message"]
    for parallel in ("single", "ddp"):
        assert cases.cell(variant="float-padding", parallel=parallel)["verdict"] == "passed"


@pytest.mark.slow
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
