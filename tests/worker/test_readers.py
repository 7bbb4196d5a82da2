import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.job import InputError, read_corpus

documents = st.lists(st.text("ab 中,\t\"'=007\u2028", min_size=1).filter(str.strip), min_size=1, max_size=4)


@given(
    documents, st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\r\n \r\n"]), st.booleans(), st.booleans(), st.booleans()
)
def test_a_corpus_reads_the_same_however_it_was_saved(tmp_path_factory, texts, line_end, mark, last_end, as_json):
    lines = [json.dumps({"Text": text, "id": 1}, ensure_ascii=False) for text in texts] if as_json else texts
    file = tmp_path_factory.mktemp("corpus") / ("a.JSONL" if as_json else "a.txt")
    file.write_bytes(("\ufeff" * mark + line_end.join(lines) + line_end * last_end).encode())
    assert list(read_corpus(file)) == texts


def test_a_folder_is_read_in_order_without_hidden_files_or_earlier_runs(tmp_path):
    (tmp_path / "out/logs").mkdir(parents=True)
    for name in ["out/run.json", "out/merges.txt", "b.TXT", "a.txt", "._a.txt", "notes.md"]:
        (tmp_path / name).write_text(name)
    assert list(read_corpus(tmp_path)) == ["a.txt", "b.TXT"]


def test_a_json_list_is_read_like_json_lines(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"text": "NA"}, {"text": "null"}], indent=2))
    assert list(read_corpus(tmp_path / "a.json")) == ["NA", "null"]


def test_another_encoding_is_named_and_then_read(tmp_path):
    (tmp_path / "a.txt").write_bytes("first\n中文\n".encode("gbk"))
    with pytest.raises(InputError, match=r"line 2 .* data\.encoding"):
        list(read_corpus(tmp_path / "a.txt"))
    assert list(read_corpus(tmp_path / "a.txt", "gbk")) == ["first", "中文"]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.txt", b"\n \n", "holds no text"),
        ("a.txt", "wide".encode("utf-16-le"), "data.encoding"),
        ("a.csv", b"text\nhello", "Convert this .csv"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b"', "line 3, column 13"),
        ("a.jsonl", b'{"content": "a"}', 'no "text", only content'),
        ("a.jsonl", b'{"text": null}', "not a string"),
        ("a.jsonl", b'"bare"', "expected an object"),
    ],
)
def test_a_bad_corpus_is_refused_with_its_cause(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=message):
        list(read_corpus(tmp_path / name))
