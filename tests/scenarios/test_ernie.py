"""The two ERNIE scenarios, through the command line. Importing Paddle is most of the cost, so a test checks much."""

import csv
import json
import shutil

import pytest
from support import ROOT, Harness, in_stack

PRETRAINING = {
    **dict.fromkeys(["one-line-documents", "length-8", "length-512"], "reproduced"),
    **dict.fromkeys(["loader-batch-zero", "batched-twice"], "reproduced"),
    **dict.fromkeys(["sentence-a-line", "split-sentences", "none-for-zero", "batch-once"], "fixed"),
}
RUINED = """
    format: 1
    title: What the guards stop
    report: {source: this test}
    cause: A learning rate that ruins the weights, or an export of other weights than those that were checked.
    signature: {kind: guard, type: non_finite, message: Usual causes}
    fidelity: {paddle: {match: exact, trigger: reported}}
    broken:
      variant: ruined
      set: {trainer.learning_rate: 1.0e+30}
      fails_in: [{parallel: single}]
      passes_in: [{parallel: dp}]
    failed_advice:
      stale:
        advice: None.
        set: {trainer.learning_rate: 5.0e-5, patches: [export_other_weights]}
        signature: {kind: guard, type: reload, message: differ from the trained model}
      misfit:
        advice: None.
        set: {patches: [larger_vocabulary]}
        signature: {kind: exception, type: InputError, message: the model knows only}
"""
LARGER_VOCABULARY = """
    def apply(script):
        base_model = script.base_model

        def with_more_tokens(job):
            file = base_model(job) / "vocab.txt"
            file.write_bytes(b"".join(b"word%d\\n" % number for number in range(30000)) + file.read_bytes())
            return file.parent

        script.base_model = with_more_tokens
"""
EXPORT_OTHER_WEIGHTS = """
    import paddle

    def apply(script):
        to_static = paddle.jit.to_static

        def changed(model, **options):
            model.classifier.bias.set_value(model.classifier.bias + 1)
            return to_static(model, **options)

        paddle.jit.to_static = changed
"""


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    """Both scenarios, forked from one import. Under accumulation, which must change nothing."""
    harness = Harness(tmp_path_factory.mktemp("ernie"))
    shutil.copytree(ROOT / "scenarios/ernie-tiny", harness.folder / "scenarios/ernie-tiny")
    harness.write("scenarios/ernie-tiny/cases/ruined.yaml", RUINED)
    harness.write("scenarios/ernie-tiny/cases/export_other_weights.py", EXPORT_OTHER_WEIGHTS)
    harness.write("scenarios/ernie-tiny/cases/larger_vocabulary.py", LARGER_VOCABULARY)
    variants = ",".join(["default", *PRETRAINING, "no-pdmodel", "load-json", "ruined", "stale", "misfit"])
    words = (f"variant={variants}", "stack=paddle", "precision=fp32,bf16", "train.micro_batch_size=4")
    return harness("matrix", "ernie-pretrain", "ernie-tiny", *words, "--jobs", 1, out="out", status=3)  # for bf16


def assert_same_steps(one, other, curves=("loss", "grad_norm", "learning_rate")):
    for name in curves:
        assert len(one["metrics"][name]) == 6
        assert other["metrics"][name] == pytest.approx(one["metrics"][name], rel=1e-4)


def correct(matrix, scenario, parallel):
    return matrix.cell(scenario=scenario, variant="default", precision="fp32", parallel=parallel)


def test_pretraining_matrix(matrix):
    assert {variant: matrix.cell(variant=variant)["verdict"] for variant in PRETRAINING} == PRETRAINING
    assert matrix.cell(variant="one-line-documents")["failure"]["kind"] == "hang"
    single, ddp = (correct(matrix, "ernie-pretrain", parallel) for parallel in ("single", "ddp"))
    assert single["verdict"] == ddp["verdict"] == "passed"
    assert (ddp["observed"]["engine"], ddp["observed"]["ranks"]) == ("DataParallel", 2)
    assert_same_steps(single, ddp, ("loss", "grad_norm", "mlm_loss", "order_loss"))
    both = map(sum, zip(ddp["metrics"]["mlm_loss"], ddp["metrics"]["order_loss"], strict=True))
    assert list(both) == pytest.approx(ddp["metrics"]["loss"], rel=1e-5)


@pytest.mark.slow
def test_real_paragraphs_train_once_they_are_split(harness, outside):
    data = (f"data.train={outside}/data/cmrc2018-paragraphs.txt", "data.split_sentences=true", "data.holdout=0.02")
    steps = ("train.max_steps=12", "train.lr=3e-3", "threads=1")
    metrics = harness("run", "ernie-pretrain", *data, *steps, out="out", status=0).cell()["metrics"]
    assert (metrics["train_documents"], metrics["train_pairs"] > 900) == (256, True)
    assert metrics["eval_mlm_loss"] < metrics["eval_mlm_loss_before"] - 0.3


@pytest.mark.slow
def test_records_and_their_text_give_the_same_whole_word_examples(outside, tmp_path):
    code = """
        import pathlib, random, sys, types
        from harness.protocol.section import Section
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


@pytest.mark.slow
def test_a_pretrained_model_fine_tunes_on_two_ranks_and_resumes(harness, matrix):
    pretrained = matrix.out / correct(matrix, "ernie-pretrain", "single")["dir"]
    shutil.copytree(pretrained / "model", harness.folder / "pretrained/model")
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


def test_the_export_has_no_pdmodel_and_loads_from_its_json(matrix):
    assert [matrix.cell(variant=name)["verdict"] for name in ("no-pdmodel", "load-json")] == ["reproduced", "fixed"]
    assert (matrix.out / matrix.cell(variant="no-pdmodel")["dir"] / "export/model.json").exists()


def test_what_paddle_cannot_do_is_unsupported_and_ruined_work_is_stopped(matrix):
    for name in ("ruined", "stale", "misfit"):
        assert matrix.cell(variant=name, parallel="single")["verdict"] == "reproduced"
    for precision, parallel, said in (("bf16", "single", "needs a GPU"), ("fp32", "dp", "engine of torch")):
        cell = matrix.cell(scenario="ernie-tiny", precision=precision, parallel=parallel)
        assert (cell["verdict"], said in cell["reason"]) == ("unsupported", True)
