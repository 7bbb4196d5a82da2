from hypothesis import given
from hypothesis import strategies as st

from harness.controller.matrix.cases import Expectation
from harness.controller.matrix.shards import shard
from harness.protocol.cells import Cell


@given(st.lists(st.lists(st.integers(0, 19), max_size=2), max_size=20), st.integers(1, 6))
def test_shards_lose_nothing_double_nothing_and_keep_a_fix_with_its_broken_cells(links, count):
    cells = {
        Cell(str(number)): Expectation(fixes=tuple(Cell(str(each)) for each in earlier if each < number))
        for number, earlier in enumerate(links)
    }
    shards = [shard(cells, number, count) for number in range(1, count + 1)]
    assert sorted(cell.id for each in shards for cell in each) == sorted(cell.id for cell in cells)
    assert all(set(cells[cell].fixes) <= each for each in shards for cell in each)


def test_shards_are_even():
    cells = {Cell(str(number)): Expectation() for number in range(10)}
    assert [len(shard(cells, number, 3)) for number in (1, 2, 3)] == [4, 3, 3]
