"""Which cells a command line asks for."""

from collections.abc import Iterable
from dataclasses import replace

from harness.controller.matrix.cases import Case, Expectation, expectations
from harness.controller.matrix.scenarios import Scenario
from harness.protocol.cells import DEFAULT_VARIANT, Cell, Selection

CURRENT = "current"


def documented(scenario: Scenario) -> dict[Cell, Expectation]:
    """The cells that the scenario's cases speak of."""
    found: dict[Cell, Expectation] = {}
    for name, case in scenario.cases.items():
        found |= expectations(name, case, scenario.origin)
    return found


def select(scenario: Scenario, named: Selection, everything: bool = False) -> dict[Cell, Expectation]:
    """A named axis replaces that axis in the base slice, and filters the other cells, which never move."""
    own = _select(scenario, named, everything)
    if CURRENT not in named.get("stack", ()) or scenario.origin.stack == CURRENT:
        return own
    moved = _on_current(scenario)
    usual = _select(scenario, {**named, "stack": [scenario.origin.stack]}, everything)
    twins = [twin for cell in usual if (twin := replace(cell, stack=CURRENT)) in moved]
    placed = {cell.variant for cell in twins}  # a case's variant stays in its own cells
    return with_broken_cells(
        scenario, [*(cell for cell in own if cell.variant not in placed or own[cell].case), *twins]
    )


def _on_current(scenario: Scenario) -> dict[Cell, Expectation]:
    """The cases' cells of the usual stack, in the user's own environment."""

    def moved(cell: Cell) -> Cell:
        return replace(cell, stack=CURRENT)

    def can_move(cell: Cell) -> bool:
        return (cell.stack, cell.image) == (scenario.origin.stack, scenario.origin.image)

    return {
        moved(cell): replace(
            each, fixes=tuple(map(moved, each.fixes)), reference=each.reference and moved(each.reference)
        )
        for cell, each in documented(scenario).items()
        if all(map(can_move, [cell, *each.needs]))
    }


def _select(scenario: Scenario, named: Selection, everything: bool) -> dict[Cell, Expectation]:
    matrix = scenario.file.matrix
    base = matrix.base.selection
    usual = {axis: base.get(axis, [value]) for axis, value in scenario.origin.axes.items() if axis != "variant"}
    extended = [cell for where in matrix.extended for cell in scenario.origin.sweep(where.selection)]
    # The images and stacks that only extended slices use are costly, for the cases' cells too.
    costly = {pair for cell in extended for pair in _environment(cell) if pair[1] not in usual[pair[0]]}

    def wanted(cell: Cell, is_extended: bool) -> bool:
        unusual = [(axis, value) for axis, value in cell.axes.items() if value not in usual.get(axis, [value])]
        asked = any(axis in named for axis, _ in unusual)
        return cell.within(named) and (everything or asked or not is_extended)

    def is_wanted_of(case: Case, cell: Cell) -> bool:
        is_held_back = case.extended and "variant" not in named
        if is_held_back and case.has_own_script and not everything:  # an axis that is named is about another script
            return False
        return wanted(cell, is_held_back or bool(costly & _environment(cell)))

    of_cases = [
        cell for cell, each in documented(scenario).items() if is_wanted_of(scenario.cases[each.case or ""], cell)
    ]
    # A case's variant stays in its own cells. Only where it has none does it take the correct job's place.
    placed = {cell.variant for cell in of_cases}
    variants = [variant for variant in named.get("variant", [DEFAULT_VARIANT]) if variant not in placed]
    of_base = scenario.origin.sweep({**usual, **named, "variant": variants})
    return with_broken_cells(scenario, [*of_base, *of_cases, *(cell for cell in extended if wanted(cell, True))])


def with_broken_cells(scenario: Scenario, cells: Iterable[Cell]) -> dict[Cell, Expectation]:
    """The cells with what is expected of each, and before each the cells that it is judged with."""
    known = _on_current(scenario) | documented(scenario)
    chosen: dict[Cell, Expectation] = {}

    def choose(cell: Cell) -> None:
        expectation = known.get(cell, Expectation())
        for needed in expectation.needs:
            choose(needed)
        chosen[cell] = expectation

    for cell in cells:
        choose(cell)
    return chosen


def _environment(cell: Cell) -> set[tuple[str, str]]:
    return {("image", cell.image), ("stack", cell.stack)}
