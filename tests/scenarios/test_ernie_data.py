"""What the two ERNIE scenarios read, and what they refuse before any long work. None of it needs Paddle."""

import gzip
import importlib
import itertools
import json
import shutil
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from harness.controller.config.preflight import _importing_from
from harness.job import InputError
from harness.protocol.section import Section


def load(scenario, *names):
    with _importing_from(ROOT / "scenarios" / scenario):
        return [importlib.import_module(name) for name in names]


splits, tables = load("ernie-tiny", "splits", "tables")
chunks, documents, records, preflight = load("ernie-pretrain", "chunks", "documents", "records", "preflight")


def config(scenario, **data):
    defaults = yaml.safe_load((ROOT / "scenarios" / scenario / "scenario.yaml").read_text())["config"]
    defaults["data"] |= {"encoding": "utf-8", "holdout": 0, **data}
    return Section(defaults)


@pytest.fixture
def write(tmp_path):
    def written(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return written


def read(**data):
    return splits.read_splits(config("ernie-tiny", **data).data)


def pairs(rows):
    return [(row.text, row.label) for row in rows]


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("a.txt", '"Yes", he said\tgood\n不好\tbad\n', {}),
        ("a.tsv", '\ufeff"""Yes"", he said"\tgood \r\n\r\n不好\tbad\t\r\n', {}),
        ("a.tsv", 'id\tCategory\tText\n1\tgood\t"Yes", he said\nid\tCategory\tText\n2\tbad\t不好\n', {}),
        ("a.csv", 'Reviews of May,\n,\ntext,label\n"""Yes"", he said",good\n不好,bad\n', {}),
        ("a.csv", '"""Yes"", he said";good\n不好;bad\n', {}),
        ("a.txt", '"""Yes"", he said";good\r不好;bad\r', {}),
        ("a.csv", 'sep=;\n" Text ";LABEL\n"""Yes"", he said";good\n;\n不好;bad', {}),
        ("a.tsv", 'mood\tsaid\ngood\t"Yes", he said\nbad\t不好', {"text_column": "said", "label_column": "mood"}),
        ("a.tsv", '7\tgood\t"Yes", he said\n8\tbad\t不好', {"text_column": 3, "label_column": 2}),
        ("a.tsv", 'x\ty\n"Yes", he said\tgood\n不好\tbad', {"header": True, "text_column": 1, "label_column": 2}),
    ],
)
def test_each_form_of_a_table_gives_the_same_rows(write, name, text, keys):
    found = read(train=write(name, text), **keys)
    assert (found.labels, pairs(found.rows["train"])) == (
        ["bad", "good"],
        [('"Yes", he said', "good"), ("不好", "bad")],
    )


def test_an_open_quote_or_a_label_like_a_column_name_loses_no_row(write):
    rows = read(train=write("a.tsv", '"Wait\tnews\nThe new car\treview\nhe said"\tnews\n')).rows["train"]
    assert pairs(rows) == [('"Wait', "news"), ("The new car", "review"), ('he said"', "news")]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.tsv", "\n", "holds no rows"),
        ("a.tsv", "a\tx\nb\n", "line 2 has no label"),
        ("a.tsv", "a\tx\n\ty\n", "line 2 has no text"),
        ("a.tsv", "a\tx\nb\tc\ty\n", "line 2 has 3 columns, not 2"),
        ("a.tsv", "1\ta\tx\n", "line 1 has 3 columns .* Set data.text_column"),
        ("a.tsv", "text\tmood\na\tx\n", "no obvious label column. Set data.label_column to one of: text, mood"),
        ("a.tsv", "said\tintent\na\tx\nb\ty\n", 'line 1: no other row has the label "intent". If this is a header'),
        ("a.tsv", "a\tGood\nb\tgood\n", 'line 2: label "good" is spelled "Good"'),
        ("a.tsv", "a\t1\nb\t1.0\n", 'line 2: label "1.0" is spelled "1"'),
        ("a.tsv", '"two\nlines"\tx\nb\n', "line 3 has no label"),
        ("a.tsv", "x\tone\ny\ttwo\nx\tthree\n", "3 different labels in 3 rows"),
        ("a.tsv", "a\tx\nb\tx\n", "needs two or more"),
        ("a.tsv", "".join(f"x\tsentence {n}\n" for n in range(12)), "12 different labels in 12 rows"),
        ("a.tsv", "好\tx\n".encode("gbk"), "line 1 is not utf-8 text. Set data.encoding"),
        ("a.csv", 'text,label\n"two\nlines",x\n"open,y\n', "line 4: .* Close the quotes"),
        ("a.jsonl", "{}", "Convert this .jsonl file"),
    ],
)
def test_a_bad_table_is_refused_with_its_line_and_a_remedy(write, name, text, said):
    with pytest.raises(InputError, match=said):
        read(train=write(name, text))


@pytest.mark.parametrize(("name", "mark"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_cells_stay_the_text_that_they_are(write, name, mark):
    rows = [
        ("NA", "007"),
        ("null", "7"),
        ("two\nlines", "NA"),
        ("long " * 30_000 + "end", "caf\xe9"),
        ("1.0", "caf\xe9"),
    ]
    text = "".join(f'"{text}"{mark}{label}\n' for text, label in rows).replace("\xe9", "e\u0301", 1)
    assert pairs(read(train=write(name, text)).rows["train"]) == rows


@pytest.mark.parametrize(
    ("name", "text"),
    [("l.txt", "\ufeff dog \r\n\r\na, b"), ("l.csv", 'Label,\n"dog",\n,\n"a, b",\n'), ("l.json", '["dog", "a, b"]')],
)
def test_each_form_of_a_label_list_gives_the_same_labels(write, name, text):
    assert read(train=write("a.tsv", "x\ta, b\ny\tdog"), labels=write(name, text)).labels == ["dog", "a, b"]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("l.txt", "\n", "holds no label"),
        ("l.txt", "0\tx\n1\ty\n", "line 1 has 2 columns"),
        ("l.json", '["x", null]', "item 2: the label is null"),
        ("l.json", '[\n"x",\n]', "line 3, column 1: broken JSON|line 2, column 4: broken JSON"),
    ],
)
def test_a_bad_label_list_is_refused(write, name, text, said):
    with pytest.raises(InputError, match=said):
        read(train=write("a.tsv", "a\tx\nb\ty"), labels=write(name, text))


def test_no_cell_of_the_predictions_is_a_formula(tmp_path):
    tables.write_table(tmp_path / "p.tsv", [["=1+1", "@me", "-2+3", "+A1"], ["a=b\n=c\t=d", "-1", "+", "007"]])
    assert (tmp_path / "p.tsv").read_text() == "'=1+1\t'@me\t'-2+3\t'+A1\na=b =c =d\t-1\t+\t007\n"


def test_a_label_list_sets_the_order_and_is_enforced(harness, write):
    train = write("train.tsv", "a\tdog\nb\tcat\n")
    assert read(train=train, labels=write("labels.json", '["dog", "cat"]')).labels == ["dog", "cat"]
    assert read(train=write("numbers.tsv", "a\t10\nb\t2\n")).labels == ["2", "10"]
    dev, labels = write("dev.tsv", "a\tdog\nb\tcad\n"), write("labels.txt", "dog\ncat\n")
    refused = harness("run", "ernie-tiny", f"data.train={train}", f"data.eval={dev}", f"data.labels={labels}", status=2)
    assert 'dev.tsv line 2: label "cad" is not in labels.txt (2 labels). Did you mean "cat"?' in refused.text


@pytest.mark.parametrize("text", ["one, two\n三\n", "text\none, two\n三\n", "id\ttext\n1\tone, two\n2\t三\n"])
def test_the_rows_to_predict_may_lack_labels(write, text):
    found = read(train=write("train.tsv", "a\tx\nb\ty\n"), test=write("test.tsv", text))
    assert pairs(found.rows["test"]) == [("one, two", None), ("三", None)]


def test_each_label_gives_its_share_of_the_held_out_rows():
    rows = [SimpleNamespace(label=label) for label in "a" * 40 + "b" * 10 + "c"]
    kept, held = splits.hold_out(rows, 0.1)
    assert ("".join(row.label for row in held), len(kept)) == ("aaaab", 46)


def test_real_tables_load_as_they_are(outside):
    banking, topics = outside / "data/banking77", outside / "data/sib200-zh"
    found = read(train=str(banking / "train.csv"), labels=str(banking / "categories.json"))
    assert (len(found.labels), len(found.rows["train"])) == (77, 10003)
    found = read(train=str(topics / "train.tsv"), eval=str(topics / "dev.tsv"), labels=str(topics / "labels.txt"))
    assert (len(found.labels), len(found.rows["train"]), len(found.rows["eval"])) == (7, 701, 99)


@given(st.lists(st.integers(1, 12), max_size=12), st.integers(2, 20))
def test_every_chunk_gives_a_pair_that_fits_and_none_is_missed(lengths, room):
    packed = chunks.pack(lengths, room)
    assert all(len(chunk) > 1 and sum(lengths[index] for index in chunk) <= room for chunk in packed)
    assert bool(packed) == any(a + b <= room for a, b in itertools.pairwise(lengths))


@pytest.mark.parametrize(
    ("text", "length", "said"),
    [
        ("", 128, "holds no text"),
        (
            "一 二 。 三 四 。\n\n五 六 。\n",
            512,
            "2 of 2 documents have a single sentence .*line 1.*split_sentences=true",
        ),
        ("甲" * 285 + "\n" + "乙" * 254, 512, "1 of 1 documents have no two .*max_length=512.* at least 542"),
        ("一\n\n一 二 三\n四 五 六\n", 8, "1 of 2 documents have a single.* 1 of 2 documents have no two .*line 3"),
    ],
)
def test_each_shape_that_hangs_the_reports_reader_is_refused(write, text, length, said):
    with pytest.raises(InputError, match=said):
        preflight.check(config("ernie-pretrain", train=write("a.txt", text), max_length=length))


def test_real_paragraphs_are_refused_before_any_run(harness, outside):
    data = f"data.train={outside}/data/cmrc2018-paragraphs.txt"
    assert "data.split_sentences=true" in harness("run", "ernie-pretrain", data, status=2).text
    assert not (harness.folder / "runs").exists()


def test_a_paragraph_becomes_a_document_and_lone_sentences_stay_together(write):
    path = write("a.txt", "他说：“走吧！”我们走了。\nDr. Li paid 3.5 yuan. Then she left\n第一句。\n第二句。\n")
    found = documents.read_documents(path, config("ernie-pretrain", split_sentences=True).data)
    assert [document.sentences for document in found] == [
        ["他说：“走吧！”", "我们走了。"],
        ["Dr. Li paid 3.5 yuan.", "Then she left"],
        ["第一句。", "第二句。"],
    ]


def test_records_decode_as_with_upstreams_protobuf_classes(outside):
    folder = outside / "references/ernie"
    expected = json.loads((folder / "decoded.json").read_text())
    for found, record in zip(records.read_records(folder / "data.gz"), expected, strict=True):
        assert [[token for word in words for token in word] for words in found] == record["txt"]
        sizes = [[marks.count(mark) for mark in dict.fromkeys(marks)] for marks in record["segs"]]
        assert [[len(word) for word in words] for words in found] == sizes


def test_records_need_their_vocabulary(outside, tmp_path):
    alone = shutil.copy(outside / "references/ernie/data.gz", tmp_path)
    with pytest.raises(InputError, match=r"holds token ids\. Set data\.vocab"):
        preflight.check(config("ernie-pretrain", train=alone))


@pytest.mark.parametrize(
    "content",
    [b"plain", gzip.compress("一 二\n".encode()), gzip.compress(b"\x02\0\0\0\x12\x7f"), gzip.compress(b"x")[:-3]],
    ids=["not-gzip", "text", "cut-record", "cut-gzip"],  # the bytes hold the time, and xdist needs equal ids
)
def test_a_gz_that_holds_no_records_is_refused(write, content):
    with pytest.raises(InputError, match=r"a\.gz record 1 is not one of make_pretrain_data\.py"):
        preflight.check(config("ernie-pretrain", train=write("a.gz", content)))
