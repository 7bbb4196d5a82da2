"""The two ERNIE scenarios, through the command line. Importing Paddle is most of the cost, so a test checks much."""

import csv
import json
import shutil

import pytest
from support import in_stack


def assert_same_steps(one, other, curves=("loss", "grad_norm", "learning_rate")):
    for name in curves:
        assert len(one["metrics"][name]) == 6
        assert other["metrics"][name] == pytest.approx(one["metrics"][name], rel=1e-4)


def test_pretraining_matrix(harness):
    """Under accumulation, which must change nothing either."""
    words = ("ernie-pretrain", "stack=paddle", "precision=fp32", "train.micro_batch_size=4")
    done = harness("matrix", *words, "--jobs", 1, out="out", status=0)
    assert {cell["variant"]: cell["verdict"] for cell in done.cells} == {
        "default": "passed",
        **dict.fromkeys(["one-line-documents", "length-8", "length-512"], "reproduced"),
        **dict.fromkeys(["loader-batch-zero", "batched-twice"], "reproduced"),
        **dict.fromkeys(["sentence-a-line", "split-sentences", "none-for-zero", "batch-once"], "fixed"),
    }
    assert done.cell(variant="one-line-documents")["failure"]["kind"] == "hang"
    single, ddp = (done.cell(variant="default", parallel=parallel) for parallel in ("single", "ddp"))
    assert (ddp["observed"]["engine"], ddp["observed"]["ranks"]) == ("DataParallel", 2)
    assert_same_steps(single, ddp, ("loss", "grad_norm", "mlm_loss", "order_loss"))
    both = map(sum, zip(ddp["metrics"]["mlm_loss"], ddp["metrics"]["order_loss"], strict=True))
    assert list(both) == pytest.approx(ddp["metrics"]["loss"], rel=1e-5)


def test_real_paragraphs_train_once_they_are_split(harness, outside):
    data = (f"data.train={outside}/data/cmrc2018-paragraphs.txt", "data.split_sentences=true", "data.holdout=0.02")
    steps = ("train.max_steps=12", "train.lr=3e-3", "threads=1")
    metrics = harness("run", "ernie-pretrain", *data, *steps, out="out", status=0).cell()["metrics"]
    assert (metrics["train_documents"], metrics["train_pairs"] > 900) == (256, True)
    assert metrics["eval_mlm_loss"] < metrics["eval_mlm_loss_before"] - 0.3


def test_records_and_their_text_give_the_same_whole_word_examples(outside, tmp_path):
    code = """
        import pathlib, random, sys, types
        from harness.worker.context import Section
        from paddlenlp.transformers import ErnieTokenizer
        from corpus import Corpus
        from data import Masker, Pairs

        folder = pathlib.Path(sys.argv[1])
        tokenizer = ErnieTokenizer(str(folder / "vocab.txt"))
        data = dict(train=folder / "data.gz", eval=folder / "input.txt", encoding="utf-8", max_length=40)
        job = types.SimpleNamespace(config=Section({"data": dict(data, split_sentences=False)}), scratch=sys.argv[2])
        job.record = job.note = lambda *_, **__: None
        records, text = Corpus(job, tokenizer, "train"), Corpus(job, tokenizer, "eval")
        assert len(text.chunks) > 4 and records.chunks == text.chunks
        assert list(map(records.sentences, records.chunks)) == list(map(text.sentences, text.chunks))

        masker = Masker(tokenizer, 0.15)
        first, second = [[[10, 11], [12], [13, 14, 15]] * 3], [[[20, 21]] * 11]
        whole, shown, swapped = {10: (11,), 13: (14, 15), 20: (21,)}, [], 0
        for seed in range(500):
            example = masker.example(first, second, random.Random(seed))
            targets, ids = example["targets"], example["ids"]
            starts = {place: token for place, token in targets.items() if token in (10, 12, 13, 20)}
            assert len(starts) == 3
            words = {p + n: each for p, id in starts.items() for n, each in enumerate((id, *whole.get(id, ())))}
            assert targets == words
            assert example["types"].count(0) == (20 if example["order"] else 24)
            assert targets.get(1, ids[1]) == (10 if example["order"] else 20)
            shown += [(ids[place] == tokenizer.mask_token_id, ids[place] == token) for place, token in targets.items()]
            swapped += not example["order"]
        masked, kept = (sum(column) / len(shown) for column in zip(*shown))
        assert abs(masked - 0.8) < 0.03 and abs(kept - 0.1) < 0.03 and 200 < swapped < 300

        pairs = Pairs(text, text.chunks, masker, 0)
        examples = [pairs[index] for index in range(len(pairs))]
        batch = masker.collate(examples)
        expected = [example["ids"][place] for example in examples for place in example["targets"]]
        assert batch["input_ids"].flatten()[batch["masked_positions"]].tolist() == expected
        assert batch["input_ids"].shape[1] <= 40 and examples[0] == pairs[0]
        pairs.set_epoch(1)
        print(examples != [pairs[index] for index in range(len(pairs))])
    """
    printed = in_stack(code, outside / "references/ernie", tmp_path, name="paddle", scenario="ernie-pretrain")
    assert printed.split()[-1] == "True"


def test_a_pretrained_model_fine_tunes_on_two_ranks_and_resumes(harness):
    harness("run", "ernie-pretrain", "threads=1", out="pretrained", status=0)
    # With dropout, which a resumed run must draw as the first did.
    settings = harness.folder / "pretrained/model/config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"hidden_dropout_prob": 0.1}))
    texts = ["今天下大雨。", "好" * 200, "比赛打成平局", "面条很好吃", "晴"]
    harness.write("test.txt", "\n".join(texts))

    words = ("model.path=pretrained/model", "data.test=test.txt", "parallel=ddp", "threads=1", "train.lr=1e-3")
    steps = ("train.max_steps=6", "trainer.save_steps=2")
    whole = harness("run", "ernie-tiny", *words, *steps, out="out", status=0).cell()
    out, metrics = harness.folder / "out", whole["metrics"]
    predictions = (out / "predictions.tsv").read_text()
    rows = list(csv.DictReader(predictions.splitlines(), delimiter="\t"))
    assert [row["text"] for row in rows] == texts
    assert {row["prediction"] for row in rows} <= set((out / "export/labels.txt").read_text().split())
    counts = metrics["confusion_matrix"]["counts"]
    assert metrics["accuracy"] == sum(counts[n][n] for n in range(3)) / metrics["eval_rows"]
    assert (metrics["test_rows_cut"], metrics["export_difference"] < 1e-5) == (1, True)

    # As a kill during the last save leaves it.
    (out / "checkpoints/checkpoint-6/complete").unlink()
    (out / "run.json").write_text(json.dumps(json.loads((out / "run.json").read_text()) | {"finished": False}))
    shutil.rmtree(out / "model")
    resumed = harness("run", "--resume", "export=false", out="out", status=0)
    assert "Going on from checkpoint-4" in resumed.text
    assert_same_steps(whole, resumed.cell())
    assert (out / "predictions.tsv").read_text() == predictions


def test_what_paddle_cannot_do_is_unsupported_and_a_ruined_run_is_stopped(harness):
    axes = ("variant=default", "precision=fp32,bf16", "parallel=single,dp")
    done = harness("matrix", "ernie-tiny", *axes, "trainer.learning_rate=1e30", "--jobs", 1, out="out", status=1)
    failure = done.cell(precision="fp32", parallel="single")["failure"]
    assert (failure["kind"], failure["type"], failure["step"]) == ("guard", "non_finite", 2)
    for precision, parallel, said in (("bf16", "single", "needs a GPU"), ("fp32", "dp", "engine of torch")):
        cell = done.cell(precision=precision, parallel=parallel)
        assert (cell["verdict"], said in cell["reason"]) == ("unsupported", True)
