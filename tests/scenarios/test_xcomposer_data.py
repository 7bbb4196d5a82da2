"""What the `xcomposer` scenario reads, and what it refuses before any long work."""

import importlib.util
import json
import random
import shutil
from types import SimpleNamespace

import pytest
from support import ROOT

from harness.job import InputError

FOLDER = ROOT / "scenarios/xcomposer"
spec = importlib.util.spec_from_file_location("xcomposer_conversations", FOLDER / "conversations.py")
conversations = importlib.util.module_from_spec(spec)
spec.loader.exec_module(conversations)


def row(question="Hello", role="user", **fields):
    return {"conversations": [{"from": role, "value": question}, {"from": "bot", "value": "Yes."}], **fields}


def read(path, **keys):
    data = SimpleNamespace(**{"encoding": "utf-8", "root": None, "amounts": "thousands"} | keys)
    return conversations.read_sources(path, data)


@pytest.fixture
def ring(tmp_path):
    return shutil.copyfile(FOLDER / "sample/images/red-ring.png", tmp_path / "ring.png")


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (row(image="gone.png"), ['image "gone.png" does not exist', "data.root"]),
        (row("<ImageHere><ImageHere>", image="ring.png"), ['2 <ImageHere> in its text, but 1 in "image"']),
        (row(role="narrator"), ['turn 1: unknown role "narrator"', "user, human"]),
    ],
)
def test_a_bad_row_is_refused_before_the_job_starts(harness, ring, bad, said):
    harness.write("chats.json", json.dumps([row(image="ring.png"), bad]))
    done = harness("run", "xcomposer", "data.train=chats.json", out="out", status=2)
    for words in ["chats.json item 2", *said]:
        assert words in " ".join(done.text.split())
    assert not done.out.exists()


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (row("<ImageHere>"), "1 <ImageHere> in its text, but 0"),
        (row(image=[3]), r'"image" is \[3\]'),
        (row(image="https://example.invalid/a.png"), "is a URL"),
        (row(image_path="ring.png"), '"image_path", but no "image"'),
        (row(None), '"value" is null'),
        (row("[UNUSED_TOKEN_145]"), "the job adds these"),
        (row("\ud83d"), "surrogate"),
        ({"messages": []}, 'no "conversations", only .*messages'),
        ({"conversations": []}, "list of turns"),
        ({"conversations": [{"role": "user", "content": "Hi"}]}, "turn 1 is .*role"),
    ],
)
def test_each_fault_in_a_row_is_named(harness, bad, said):
    with pytest.raises(InputError, match=f"chats.json item 1.*{said}"):
        read(harness.write("chats.json", json.dumps([bad])))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("chats.json many", 'line 2: the amount "many" is not a number'),
        ("chats.json -1", 'line 2: the amount "-1" is not a number'),
        ("chats.json 0.0001", "line 2: .* is 0.1 rows"),
        ("gone.json 1", 'line 2: file "gone.json" does not exist'),
        ("chats.json 0", "asks for no rows"),
    ],
)
def test_a_broken_line_of_a_list_is_named(harness, line, said):
    harness.write("chats.json", json.dumps([row()]))
    with pytest.raises(InputError, match=said):
        read(harness.write("data.txt", f"# mix\n{line}\n"))


@pytest.mark.parametrize(
    ("amounts", "amount", "count"),
    [
        ("thousands", "0.02", 20),
        ("thousands", "0.25", 250),
        ("ratio", "0.57", 57),
        ("ratio", "2", 200),
        ("ratio", "", 100),
    ],
)
def test_a_list_draws_rows_evenly_in_either_meaning(harness, amounts, amount, count):
    harness.write("my chats.json", json.dumps([row(id=number) for number in range(100)]))
    (source,) = read(harness.write("data.txt", f"my chats.json {amount}\n"), amounts=amounts)
    ids = [each.id for each in source.draw(random.Random(0))]
    assert len(ids) == count
    assert {ids.count(number) for number in range(100)} <= {count // 100, -(-count // 100)}


def test_an_image_path_may_start_where_upstream_starts_it(harness, ring):
    path = harness.write("data/chats.json", json.dumps([row(image="ring.png")]))
    assert read(path)[0].conversations[0].images == (str(ring),)
    other = shutil.copyfile(ring, path.parent / "ring.png")
    with pytest.raises(InputError, match=r"could be .* or .*Set data\.root"):
        read(path)
    assert read(path, root=path.parent)[0].conversations[0].images == (str(other),)


def test_upstreams_own_examples_are_read(outside, tmp_path, ring):
    (tmp_path / "data/images").mkdir(parents=True)
    ring.rename(tmp_path / "data/images/panda.jpeg")
    for name, images in [("only_text_example.json", 0), ("single_turn_single_image_example.json", 1)]:
        first = read(outside / "data/xcomposer" / name, root=tmp_path)[0].conversations[0]
        assert [turn.role for turn in first.turns[:2]] == ["user", "assistant"]
        assert len(first.images) == images
