"""What a program's two runs say of the harness, and whether all programs together meet the targets."""

from dataclasses import dataclass, field

from ecosystem import compare
from ecosystem.programs import Program
from ecosystem.runs import Run
from harness.controller.reports import results
from harness.errors import InputError
from harness.protocol.findings import Finding
from harness.protocol.results import CellResult

LEAST_REAL = 0.9


@dataclass
class Outcome:
    verdict: str = "no verdict"
    is_real: bool = False
    changes: list[str] = field(default_factory=list)
    false_faults: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # true faults, notes and what was not watched
    problems: list[str] = field(default_factory=list)  # the row proves nothing, or says what is not so


def problems_alone(program: Program, alone: Run) -> list[str]:
    if alone.status:
        return [f"it exits with status {alone.status} alone: see {alone.folder}/stdout and stderr"]
    if not program.weights:
        return ["the row names no weights"]
    return [f"it leaves no {pattern}" for pattern in compare.missing_weights(program, alone)]


def judge(program: Program, alone: Run, watched: Run) -> Outcome:
    try:
        (cell,) = results.read(watched.folder / "results")
    except InputError:
        return Outcome(changes=list(compare.differences(program, alone, watched, watched.status)))
    # The harness turns a job's 0 into 1 for a fault.
    is_ours = (
        watched.status == 1 and cell.failure is not None and cell.failure.kind == "guard" and not cell.failure.then
    )
    outcome = Outcome(
        _verdict(cell),
        # Every program here trains, so a pass in which no step was seen is not a real one.
        is_real=cell.verdict == "unexpected" or (cell.verdict == "passed" and bool(cell.metrics.get("step"))),
        changes=list(compare.differences(program, alone, watched, 0 if is_ours else watched.status)),
    )
    faults = [finding for finding in cell.findings if finding.level == "fault"]
    for finding in faults:
        if declared := next((each for each in program.true_faults if each.matches(finding)), None):
            outcome.others.append(f"true {_sentence(finding)}\n  {declared.reason}")
        else:
            outcome.false_faults.append(_sentence(finding))
    if cell.verdict == "unexpected" and not faults:
        outcome.false_faults.append(cell.reason)
    outcome.others += [_sentence(finding) for finding in cell.findings if finding.level == "note"]
    findings = tuple(f"harness: {level} from " for level in ("fault", "note"))
    outcome.others += [line for line in compare.remarks(watched) if not line.startswith(findings)]
    missed = [each for each in program.true_faults if not any(map(each.matches, faults))]
    outcome.problems += [f"the true fault from {each.guard} was not found: {each.reason}" for each in missed]
    return outcome


def figures(outcomes: list[Outcome]) -> tuple[list[str], bool]:
    """The lines to print, and whether every target is met."""
    changed = sum(bool(each.changes) for each in outcomes)
    false = sum(len(each.false_faults) for each in outcomes)
    real = sum(each.is_real for each in outcomes)
    broken = sum(bool(each.problems) for each in outcomes)
    lines = [
        f"jobs changed:  {changed} (target: 0)",
        f"false faults:  {false} (target: 0)",
        f"real verdicts: {real} of {len(outcomes)}, {real / len(outcomes):.0%} (target: {LEAST_REAL:.0%})",
        *([f"rows with a problem: {broken} (target: 0)"] if broken else []),
    ]
    return lines, not (changed or false or broken) and real / len(outcomes) >= LEAST_REAL


def _verdict(cell: CellResult) -> str:
    if cell.verdict in ("passed", "unexpected"):
        return f"{cell.verdict}, {len(cell.metrics.get('step') or [])} steps seen"
    return f"{cell.verdict}: {cell.reason}"


def _sentence(finding: Finding) -> str:
    step = "" if finding.step is None else f" at step {finding.step}"
    where = f", {finding.where}" if finding.where else ""
    return f"{finding.level} from {finding.guard}{step}{where}: {finding.message}"
