"""`harness matrix --resume`, and the file that it goes on from. test_faults.py resumes after real faults."""

import shutil
from dataclasses import replace

import pytest
import yaml
from faults import THREE, verdicts_in
from support import wait_until

from harness.controller.reports import ledger, results

CASE = {
    "format": 1,
    "title": "Division by zero",
    "report": {"source": "none"},
    "cause": "none",
    "signature": {"kind": "exception", "message": "division by zero"},
    "fidelity": {"bare": {"match": "exact", "trigger": "reported"}},
    "broken": {"variant": "divides", "set": {"fault": "raises"}, "fails_in": [{"precision": "fp16"}]},
    "fixes": {"mended": {"advice": "Do not.", "set": {"fault": "none"}}},
}
WORDS = (*THREE, "fault=raises", "data.train=data.txt")


def keep_only(out, count):
    results.write(out, results.read(out)[:count])


@pytest.fixture(scope="module")
def whole(bare, tmp_path_factory):
    bare.write("data.txt", "text")
    return bare(*WORDS, out=tmp_path_factory.mktemp("whole"), status=1)


@pytest.fixture
def out(whole, tmp_path):
    """A matrix that lacks its last cell, and whose second has failed."""
    keep_only(shutil.copytree(whole.out, tmp_path / "out"), 2)
    return tmp_path / "out"


def test_results_are_never_overwritten_nor_mixed_with_other_settings(bare, out):
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    assert "or add --resume" in bare(*WORDS, out=out, status=2).stderr
    assert "no seed, and cannot go on with seed=1" in bare("matrix", "seed=1", "--resume", out=out, status=2).stderr
    assert "--repeat=1" in bare("matrix", "--repeat=2", "--resume", out=out, status=2).stderr
    assert bare("matrix", "--resume", "--dry-run", out=out).stdout.split() == [
        "pass",
        "bare.default.bf16.single.host.bare",
    ]
    assert before == {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}


def test_with_results_alone_the_command_is_given_again_and_all_cells_decide(bare, whole, out):
    (out / "matrix.json").unlink()
    assert "began with data.train=" in bare(*THREE, "--resume", out=out, status=2).stderr
    assert "does not select" in bare(*WORDS, "precision=bf16", "--resume", out=out, status=2).stderr
    cells = bare(*WORDS, "--resume", out=out, status=1, env={"HEALED": "1"}).cells
    assert (cells[:2], verdicts_in(out)) == (whole.cells[:2], ["passed", "unexpected", "passed"])


def test_a_fix_is_judged_with_a_broken_cell_that_finished_earlier(bare, tmp_path):
    case = bare.write("scenarios/bare/cases/division.yaml", yaml.safe_dump(CASE))
    try:
        broken, _ = bare("matrix", "bare", "variant=mended", out=tmp_path, status=0).cells
        keep_only(tmp_path, 1)
        cells = bare("matrix", "--resume", out=tmp_path, status=0).cells
    finally:
        case.unlink()
    assert (cells[0], verdicts_in(tmp_path)) == (broken, ["reproduced", "fixed"])


@pytest.mark.slow
def test_ten_thousand_cells_are_written_a_few_times_and_a_kill_loses_none(whole, tmp_path, monkeypatch):
    written, usual = [], results.write_whole
    monkeypatch.setattr(results, "write_whole", lambda path, text: (written.append(len(text)), usual(path, text)))
    first = results.read(whole.out)[0]
    cells = [replace(first, id=str(number), reason="." * 2000) for number in range(10_000)]
    book = ledger.Ledger(tmp_path, [cell.id for cell in cells], cells[:1000])
    try:
        for cell in cells[:999:-1]:
            book.add(cell)
        with book._lock:
            assert len(ledger.finished_in(tmp_path)) == len(cells)
        wait_until(lambda: [file.name for file in tmp_path.iterdir()] == ["results.json"])
    finally:
        book.close()
    assert results.read(tmp_path) == cells
    assert sum(written) < 50 * written[-1]
