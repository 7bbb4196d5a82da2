"""`predict` as a job: LLaMA-Factory's own outputs, an adapter from `lora`, and going on after a kill."""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, SMOL, wait_until

EACH_ROW_ALONE = """
    import json, torch
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoTokenizer

    def apply(script):
        main = script.main
        script.main = lambda job: (main(job), answer_plainly(job))

    def answer_plainly(job):
        tokenizer = AutoTokenizer.from_pretrained(job.config.adapter.path)
        model = AutoPeftModelForCausalLM.from_pretrained(job.config.adapter.path, dtype=torch.float32)
        rows = []
        for line in (job.out / "generated_predictions.jsonl").open(encoding="utf-8"):
            ids = tokenizer(json.loads(line)["prompt"], return_tensors="pt")["input_ids"]
            new = model.generate(input_ids=ids, max_new_tokens=6, repetition_penalty=1.3)[0, ids.shape[1] :]
            rows.append([ids.shape[1], tokenizer.decode(new, skip_special_tokens=True)])
        job.record(alone=rows)
"""


def rows_of(folder):
    with (folder / "generated_predictions.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def one_cell(harness, *keys, parallel="single"):
    """Through `matrix`, whose ranks share one import of the stack."""
    axes = ("variant=default", "precision=fp32", f"parallel={parallel}", "guards.agreement=false")
    return harness("matrix", "predict", *axes, *keys, out="out", status=0)


def assert_as_llamafactory(run, reference):
    folder = run.out / run.cell()["dir"]
    assert rows_of(folder) == rows_of(reference / "expected")
    expected = json.loads((reference / "expected/predict_results.json").read_text())
    assert json.loads((folder / "predict_results.json").read_text()) == pytest.approx(expected, abs=0.01)
    assert {key: run.cell()["metrics"][key] for key in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "batch_size", "parallel"),
    [("sharegpt-chatml", 4, "ddp"), ("truncated", 16, "single")],
)
@pytest.mark.slow
def test_it_gives_llamafactorys_rows_and_scores(harness, outside, name, batch_size, parallel):
    reference = outside / "references/predict" / name
    keys = (f"llamafactory={reference / 'predict.yaml'}", f"predict.batch_size={batch_size}")
    run = one_cell(harness, *keys, parallel=parallel)
    assert_as_llamafactory(run, reference)
    assert run.cell()["metrics"]["rows_left_out"] == (2 if name == "truncated" else 0)


@pytest.mark.slow
def test_a_killed_run_loses_no_finished_row_and_ends_with_llamafactorys(harness, outside):
    reference = outside / "references/predict/alpaca-default"
    journal = harness.folder / "out/.journal"

    def finished():
        return sum(file.read_bytes().count(b"\n") for file in journal.glob("*.jsonl"))

    keys = (f"llamafactory={reference / 'predict.yaml'}", "precision=fp32", "threads=1")
    with harness.start("run", "predict", *keys, out="out") as process:
        wait_until(lambda: finished() or process.poll() is not None)
        process.kill()
    start = json.loads((harness.folder / "out/logs/rank0.events.jsonl").read_text().splitlines()[0])
    wait_until(lambda: not Path(f"/proc/{start['pid']}").exists())
    before = finished()
    assert 0 < before < 9
    with next(journal.glob("*.jsonl")).open("a") as file:
        file.write('[8, 12, "cut sho')

    resumed = harness("run", "predict", "predict.batch_size=9", "--resume", out="out", status=0)
    assert (resumed.cell()["metrics"]["rows_resumed"], finished()) == (before, 9)
    assert_as_llamafactory(resumed, reference)


@pytest.mark.slow
def test_an_adapter_that_grew_the_embeddings_answers_as_under_plain_peft(harness):
    """In one padded batch, with the adapter's own base, tokenizer and chat template, and with rows that are cut."""
    training = (f"tokenizer.path={SMOL}", "train.max_steps=2", "train.lr=0.05", "data.max_length=16", "data.holdout=0")
    trained = harness("run", "lora", *training, "threads=1", out="lora", status=0)
    conversations = [
        ["Hello.", "Good day."],
        ["Begin here. " + "Filler words. " * 100 + "What is the end?", "Long answer. " * 600],
        ["An old question. " * 20, "An old answer.", "A later one.", "Yes.", "And now?", "No."],
        ["This one has no answer."],
    ]
    messages = [
        [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
        for turns in conversations
    ]
    data = harness.write("chats.jsonl", "".join(json.dumps({"messages": each}) + "\n" for each in messages))
    adapter = trained.out / "adapter"
    shutil.copytree(ROOT / "scenarios/predict", harness.folder / "scenarios/predict")
    harness.write("scenarios/predict/cases/each_row_alone.py", EACH_ROW_ALONE)
    options = ("generate.max_new_tokens=6", "generate.repetition_penalty=1.3", "patches=each_row_alone")
    run = one_cell(harness, f"adapter.path={adapter}", f"data.eval={data}", "data.max_length=64", *options)
    rows = rows_of(run.out / run.cell()["dir"])

    prompts = [row["prompt"] for row in rows]
    lengths, answers = zip(*run.cell()["metrics"]["alone"], strict=True)
    assert [row["predict"] for row in rows] == list(answers)
    assert all(answers)
    assert [row["label"] for row in rows] == ["Good day.", "Long answer. " * 600, "No.", ""]
    assert max(lengths) <= 64
    assert all(prompt.endswith("<|im_end|>\n<|im_start|>assistant\n") for prompt in prompts)
    assert "user\nBegin here." in prompts[1] and "What is the end?<|im_end|>" in prompts[1]
    assert "old" not in prompts[2] and "A later one." in prompts[2]
    assert run.cell()["metrics"]["prompts_cut"] == 2
