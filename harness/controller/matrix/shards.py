"""Splits a matrix, with no cell lost or doubled."""

from collections.abc import Mapping

from harness.controller.matrix.cases import Expectation
from harness.protocol.cells import Cell


def shard(cells: Mapping[Cell, Expectation], number: int, count: int) -> set[Cell]:
    """Shard `number` of `count`, counted from 1. Cells that are judged together stay together."""
    group_of = {cell: [cell] for cell in cells}
    for cell, expectation in cells.items():
        for broken in expectation.needs:
            if group_of[broken] is not (other := group_of[cell]):
                group_of[broken] += other
                group_of |= dict.fromkeys(other, group_of[broken])
    groups = {id(group): group for group in group_of.values()}.values()
    shards: list[set[Cell]] = [set() for _ in range(min(count, len(cells)))]
    for group in sorted(groups, key=len, reverse=True):
        min(shards, key=len).update(group)
    return shards[number - 1] if number <= len(shards) else set()
