from pathlib import Path

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from harness.controller.matrix.cases import Case
from harness.controller.matrix.scenarios import Scenario, ScenarioFile
from harness.controller.matrix.select import documented, select
from harness.protocol.cells import Cell

FILE = {
    "format": 1,
    "summary": "",
    "framework": "torch",
    "matrix": {
        "base": {"precision": ["fp32", "fp16"], "parallel": ["single", "ddp"]},
        "extended": [{"stack": "old"}],
    },
}
CASE = {
    "format": 1,
    "title": "",
    "report": {"source": ""},
    "cause": "",
    "signature": {"kind": "exception", "message": "x"},
    "fidelity": {},
    "broken": {
        "variant": "bad",
        "fails_in": [{"precision": "fp16", "parallel": ["dp", "zero2"]}, {"precision": "fp16", "stack": "old"}],
    },
    "fixes": {"moved": {"advice": "", "move": {"parallel": "ddp"}, "only": {"stack": "torch"}}},
    "failed_advice": {"useless": {"advice": ""}},
}
SCENARIO = Scenario("s", Path(), msgspec.convert(FILE, ScenarioFile), {"case": msgspec.convert(CASE, Case)})
VALUES = {
    "variant": ["default", "bad", "moved", "useless"],
    "precision": ["fp32", "fp16", "bf16"],
    "parallel": ["single", "dp", "ddp", "zero2"],
    "stack": ["torch", "old"],
}
selections = st.fixed_dictionaries(
    {}, optional={axis: st.lists(st.sampled_from(values), min_size=1, unique=True) for axis, values in VALUES.items()}
)


@given(selections, st.booleans())
def test_a_fix_comes_after_all_its_broken_cells(named, everything):
    cells = select(SCENARIO, named, everything)
    for position, expectation in enumerate(cells.values()):
        assert set(expectation.fixes) <= set(list(cells)[:position])


@given(selections, st.booleans())
def test_only_a_broken_cell_that_a_fix_brought_lies_outside_the_selection(named, everything):
    cells = select(SCENARIO, named, everything)
    brought = {cell for expectation in cells.values() for cell in expectation.fixes}
    assert all(cell.within(named) or cell in brought for cell in cells)


@given(selections, st.booleans())
def test_the_cells_of_a_case_never_move(named, everything):
    for cell, expectation in select(SCENARIO, named, everything).items():
        assert (expectation.case is not None) == (cell in documented(SCENARIO))


@given(selections)
def test_naming_every_axis_of_a_cell_selects_it_again_with_only_its_broken_cells(named):
    for cell, expectation in select(SCENARIO, named, True).items():
        again = select(SCENARIO, {axis: [value] for axis, value in cell.axes.items()})
        assert list(again) == [*expectation.fixes, cell]


def test_a_named_axis_replaces_that_of_the_base_slice():
    cells = select(SCENARIO, {"precision": ["bf16"]})
    assert list(cells) == [Cell("s", precision="bf16"), Cell("s", precision="bf16", parallel="ddp")]


def test_extended_cells_run_when_named_or_with_all():
    old = Cell("s", "bad", "fp16", stack="old")
    assert {cell.stack for cell in select(SCENARIO, {})} == {"torch"}
    assert old not in select(SCENARIO, {"variant": ["bad"]})
    assert old in select(SCENARIO, {"stack": ["old"]})
    assert {old, Cell("s", stack="old")} <= set(select(SCENARIO, {}, everything=True))


def test_one_cell_can_fix_several():
    fix = documented(SCENARIO)[Cell("s", "moved", "fp16", "ddp")]
    assert [cell.parallel for cell in fix.fixes] == ["dp", "zero2"]
