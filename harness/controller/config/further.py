"""Cells that a matrix turns out to need: those in which a command's loop really runs, and other references."""

from collections.abc import Iterable
from dataclasses import replace

from harness.controller.config import arguments, secrets
from harness.controller.config.plan import Task, as_matrix, plan_matrix
from harness.controller.matrix import agreement, commands
from harness.protocol.cells import OF_AN_ENGINE, Cell
from harness.protocol.observed import Observed
from harness.protocol.results import CellResult
from harness.protocol.settings import DTYPES
from harness.runtime import engines


def as_seen(cell: Cell, seen: Observed) -> Cell:
    """A script that is written for bf16 and FSDP runs those, whatever its cell says."""
    precision = next((name for name, dtype in DTYPES.items() if dtype == seen.dtype), cell.precision)
    cell = cell.without(*OF_AN_ENGINE) if seen.parallel == engines.SINGLE else cell
    return replace(cell, precision=precision, parallel=seen.parallel or cell.parallel)


def second_references(cells: Iterable[CellResult], left_out: Iterable[CellResult]) -> list[Cell]:
    """For the cells that passed, but whose reference could not serve."""
    lost = {result.id for result in left_out}
    return [agreement.second_choice(each.cell) for each in cells if each.verdict == "passed" and each.reference in lost]


def tasks_for(cells: Iterable[Cell], words: list[str], planned: list[Task]) -> list[Task]:
    """Of those that are not `planned` yet."""
    given, known = arguments.parse(words), {task.cell for task in planned}
    found: list[Task] = []
    for cell in dict.fromkeys(each for each in cells if each not in known):
        axes = {axis: [value] for axis, value in cell.axes.items()}
        keys = commands.pinned(cell, given.overrides)
        if cell.parallel == engines.SINGLE:
            keys = {key: text for key, text in keys.items() if key not in OF_AN_ENGINE}
        for task in secrets.withheld(plan_matrix(arguments.Arguments([cell.scenario], axes, keys))):
            if not task.is_brought and (own := replace(cell, swept=task.cell.swept)) not in known:
                known.add(own)
                found.append(replace(task, cell=own, is_optional=True, named=None, position=len(planned) + len(found)))
    return as_matrix([*planned, *found])[len(planned) :]
