"""A case as a user needs it: its cause, what helps, what does not, and the commands that show each."""

import shlex
from typing import Any

from harness.controller.matrix.cases import Advice, expectations
from harness.controller.matrix.scenarios import Scenario
from harness.protocol.cells import Cell
from harness.protocol.results import CellResult
from harness.tools.explain.ranking import Match


def describe(scenario: Scenario, name: str) -> dict[str, Any]:
    case = scenario.cases[name]
    cells = expectations(name, case, scenario.origin)

    def command(variant: str) -> str:
        return _command(next(cell for cell in cells if cell.variant == variant), scenario.origin)

    advised = {
        group: [{"variant": key, "advice": each.advice, "command": command(key)} for key, each in variants.items()]
        for group, variants in (("fixes", case.fixes), ("failed_advice", case.failed_advice))
    }
    return {
        "scenario": scenario.name,
        "case": name,
        "title": case.title,
        "source": case.report.source,
        "url": case.report.url,
        "message": case.report.message,
        "cause": case.cause,
        "topic": case.topic,
        "question": case.question,
        "not_reproduced": case.not_reproduced,
        **advised,
        "command": command(case.broken.variant),
    }


def describe_match(match: Match) -> dict[str, Any]:
    why = {"confidence": match.confidence, "matched": match.line, "after_advice": match.after_advice}
    return describe(match.scenario, match.name) | why


def describe_for_cell(match: Match, cell: CellResult) -> dict[str, Any]:
    """Without what is about an engine that this cell did not run."""
    found, case = describe_match(match), match.case
    engines = [where.selection.get("parallel") for where in case.broken.fails_in]
    if match.name == cell.case or any(
        not each or (cell.observed.parallel or cell.parallel) in each for each in engines
    ):
        return found

    def fits(fix: Advice) -> bool:
        return not fix.move.parallel and not any(key.startswith(("parallel.", "deepspeed.")) for key in fix.set)

    found["fixes"] = [each for each in found["fixes"] if fits(case.fixes[each["variant"]])]
    if case.elsewhere:  # its failed advice was tried against the other cause
        found |= {"title": case.elsewhere.title, "cause": case.elsewhere.cause, "failed_advice": []}
    return found


def _command(cell: Cell, origin: Cell) -> str:
    moved = [f"{axis}={value}" for axis, value in cell.axes.items() if value != origin.axes[axis]]
    return shlex.join(["harness", "matrix", cell.scenario, *moved])
