"""The cases of `predict`, its guards and its shortcuts. One matrix runs every cell, so the stack is imported once."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import ROOT, Harness

RACE = {
    **dict.fromkeys(["cache-race", "delete-cache"], "reproduced"),
    **dict.fromkeys(["main-rank-writes", "keep-in-memory", "cache-per-rank", "local-disk"], "fixed"),
}
CLEARED = {
    **dict.fromkeys(["cleared-cache", "cleared-delete-cache"], "reproduced"),
    **dict.fromkeys(["cleared-main-rank-writes", "cleared-keep-in-memory", "cleared-cache-per-rank"], "fixed"),
}
SILENT = {
    **dict.fromkeys(["right-padding", "duplicated-predictions"], "reproduced"),
    **dict.fromkeys(["left-padding", "gather-for-metrics"], "fixed"),
}
REFUSALS = """
    format: 1
    title: What only a worker can refuse
    report: {source: this test}
    cause: A mistyped option, or a machine without tools.
    signature: {kind: exception, type: InputError, message: generate}
    fidelity: {torch: {match: exact, trigger: reported}}
    broken: {variant: mistyped, set: {generate.temprature: 0.5}, fails_in: [{parallel: single}]}
    failed_advice:
      no-tools: {advice: None., set: {generate: {}, patches: [no_tools, file_server]}}
      damaged:
        advice: None.
        set: {generate: {}, patches: [damage]}
        signature: {kind: guard, type: non_finite, message: logits hold NaN}
    fixes:
      beams: {advice: None., set: {generate: {num_beams: 2, max_new_tokens: 3}, patches: [compare_generation]}}
"""
DAMAGE = """
    def apply(script):
        load_model = script.load_model

        def damaged(*arguments):
            model = load_model(*arguments)
            model.lm_head.weight.data[7, 0] = float("nan")
            return model

        script.load_model = damaged
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("cases"))
    shutil.copytree(ROOT / "scenarios/predict", harness.folder / "scenarios/predict")
    harness.write("scenarios/predict/cases/refusals.yaml", REFUSALS)
    harness.write("scenarios/predict/cases/no_tools.py", "import os\ndef apply(script): os.environ['PATH'] = '/none'")
    harness.write("scenarios/predict/cases/damage.py", DAMAGE)
    shutil.copy(Path(__file__).with_name("compare_generation.py"), harness.folder / "scenarios/predict/cases")
    variants = ",".join([*RACE, *CLEARED, *SILENT, "mistyped", "no-tools", "damaged", "beams"])
    return harness("matrix", "predict", f"variant={variants}", "--jobs", 1, out="out", status=3)  # for no-tools


def assert_case_holds(run, case, expected):
    assert {cell["variant"]: cell["verdict"] for cell in run.cells if cell["case"] == case} == expected
    broken = run.cell(variant=case)
    assert broken["observed"]["ranks"] == 3
    assert "in _map_single\n    os.chmod(cache_file_name" in (run.out / broken["dir"] / "logs/rank1.log").read_text()


def test_the_race_reproduces_and_leaves_no_mount(run):
    broken = run.cell(variant="cache-race")
    # CI installs the tools. Whether a machine may mount is not in its hands.
    if broken["verdict"] == "unsupported" and not (os.environ.get("CI") and "apt-get" in broken["reason"]):
        pytest.skip(broken["reason"])
    assert_case_holds(run, "cache-race", RACE)
    server = broken["failure"]["message"].split("/proc/")[1].split("/")[0]
    assert not Path("/proc", server).exists()
    assert str(run.out) not in Path("/proc/self/mountinfo").read_text()


def test_without_its_tools_the_race_is_unsupported(run):
    cell = run.cell(variant="no-tools")
    assert cell["verdict"] == "unsupported"
    assert "apt-get install bindfs strace" in cell["reason"]


def test_the_stand_in_reproduces(run):
    assert_case_holds(run, "cleared-cache", CLEARED)
    assert run.cell(variant="cleared-delete-cache")["metrics"]["cache_files_deleted"] == 2


def test_every_fix_gives_the_same_rows_although_a_rank_gets_none(run):
    fixed = [cell for cell in run.cells if cell["verdict"] == "fixed" and cell["variant"] != "beams"]
    (text,) = {(run.out / cell["dir"] / "generated_predictions.jsonl").read_bytes() for cell in fixed}
    sample = json.loads((ROOT / "scenarios/predict/sample/questions.json").read_bytes())
    assert [json.loads(line)["label"] for line in text.splitlines()] == [f"{row['output']}\n" for row in sample]


def test_the_guards_catch_the_silent_faults_and_not_their_fixes(run):
    assert {variant: run.cell(variant=variant)["verdict"] for variant in SILENT} == SILENT
    states = run.cell(variant="left-padding")["guards"]
    assert [states[name] for name in ("padding", "one_answer_each", "non_finite")] == ["held"] * 3
    assert run.cell(variant="duplicated-predictions")["failure"]["message"].startswith("16 answers for 10 rows")
    assert [run.cell(variant=variant)["verdict"] for variant in ("damaged", "beams")] == ["reproduced", "fixed"]


def test_generate_gives_the_tokens_of_transformers_own_for_less_work(run):
    compared = run.cell(variant="beams")["metrics"]["compared"]
    assert [name for name, found in compared.items() if not found["same"]] == []
    saving = {name for name, found in compared.items() if found["tokens_read"] < found["tokens_read_plainly"]}
    assert saving == {"greedy", "sampled", "penalized", "no padding", "one token", "long", "copies", "lora", "gpt2"}
    assert compared["greedy"]["last_rows"] < 40
    assert compared["no padding"]["tokens_read"] < 0.7 * compared["no padding"]["tokens_read_plainly"]


def test_a_mistyped_generation_option_is_refused_with_the_closest(run):
    message = run.cell(variant="mistyped")["failure"]["message"]
    assert 'no generation option "temprature". Did you mean "temperature"?' in message
