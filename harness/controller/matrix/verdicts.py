"""From an outcome and an expectation to a verdict, and from verdicts to an exit status."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.controller.matrix.cases import Expectation
from harness.controller.matrix.outcomes import Outcome
from harness.controller.matrix.signatures import Signature
from harness.protocol.cells import Cell
from harness.protocol.observed import Observed
from harness.protocol.results import CellResult, Verdict


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str


def judge(
    expectation: Expectation, asked: Mapping[str, Any], outcome: Outcome, others: Mapping[Cell, Judgement]
) -> Judgement:
    """`asked` is what every rank must have observed. `others` holds the cells of this run that are already judged."""
    if outcome.error is not None:
        return Judgement("error", outcome.error)
    if outcome.unsupported is not None:
        return Judgement("unsupported", outcome.unsupported)
    if expectation.signature is None:
        own = _judge_pass(asked, outcome)
        return _judge_fix(expectation, own, others) if expectation.role == "fix" else own
    found = _judge_failure(expectation, expectation.signature, asked, outcome)
    if found.verdict == "unexpected" and (others_here := _other_releases(expectation, outcome)):
        what = f"It failed in another way: {outcome.failure}" if outcome.failure else "It did not fail."
        return Judgement("unsupported", f"Case {expectation.case} is known with {others_here}. {what}")
    return found


def _other_releases(expectation: Expectation, outcome: Outcome) -> str:
    seen = (outcome.observed[0].versions if outcome.observed else None) or {}
    pins = [(pin, seen.get(canonicalize_name(pin.name))) for pin in map(Requirement, expectation.known_with)]
    return ", ".join(
        f"{pin} (here {found})" for pin, found in pins if found and not pin.specifier.contains(found, True)
    )


def _judge_failure(
    expectation: Expectation, signature: Signature, asked: Mapping[str, Any], outcome: Outcome
) -> Judgement:
    if outcome.failure is None:
        return Judgement("unexpected", f"Case {expectation.case} expects a failure here, but the job passed.")
    # A job that fails early has not observed everything, and its last product may be the one of the wrong dtype.
    setting = {key: value for key, value in asked.items() if key != "dtype"}
    mismatch = signature.mismatch(outcome.failure) or _contradiction(setting, outcome, required=False)
    if mismatch:
        return Judgement("unexpected", f"Not the failure of case {expectation.case}: {mismatch}. {outcome.failure}")
    return Judgement("reproduced", str(outcome.failure))


def _judge_pass(asked: Mapping[str, Any], outcome: Outcome) -> Judgement:
    if outcome.failure is not None:
        return Judgement("unexpected", str(outcome.failure))
    if contradiction := _contradiction(asked, outcome, required=True):
        return Judgement("unexpected", f"The job finished, but {contradiction}.")
    return Judgement("passed", "Finished and exited cleanly, as configured.")


def _judge_fix(expectation: Expectation, own: Judgement, others: Mapping[Cell, Judgement]) -> Judgement:
    broken = {cell: others.get(cell, Judgement("unexpected", "It did not run.")) for cell in expectation.fixes}
    for cell, judgement in broken.items():
        if judgement.verdict == "unsupported":
            return Judgement("unsupported", f"Its broken cell {cell.id} cannot run here. {judgement.reason}")
    if own.verdict != "passed":
        return own
    for cell, judgement in broken.items():
        if judgement.verdict != "reproduced":
            verdict: Verdict = "error" if judgement.verdict == "error" else "unexpected"
            return Judgement(verdict, f"It passed, but proves nothing: its broken cell {cell.id} did not reproduce.")
    return Judgement("fixed", expectation.advice or own.reason)


def _contradiction(asked: Mapping[str, Any], outcome: Outcome, required: bool) -> str | None:
    for rank, observed in enumerate(outcome.observed or (Observed(),)):
        for key, value in asked.items():
            seen = getattr(observed, key)
            if seen is None:
                if required:
                    return f"{key} {value} was never observed on rank {rank}"
            elif key == "versions":
                if unmet := _unmet_pin(value, seen):
                    return f"{unmet} on rank {rank}"
            elif seen != value:
                return f"{key} was {seen} on rank {rank}, not {value}"
    return None


def _unmet_pin(pins: list[str], versions: Mapping[str, str]) -> str | None:
    for pin in map(Requirement, pins):
        found = versions.get(canonicalize_name(pin.name))
        if not pin.marker and not (found and pin.specifier.contains(found, prereleases=True)):
            return f"the pin {pin} met {found or 'no such package'}"
    return None


def never_ran(cells: Collection[CellResult]) -> list[str]:
    """The combinations of values that the command line named, and of which every cell is `unsupported`."""
    ran = {cell.named for cell in cells if cell.verdict != "unsupported"}
    return list(dict.fromkeys(cell.named for cell in cells if cell.named and cell.named not in ran))


def exit_status(verdicts: Collection[Verdict], strict: bool = False, not_run: Collection[str] = ()) -> int:
    if "unexpected" in verdicts or (strict and "unsupported" in verdicts):
        return 1
    if "error" in verdicts or not_run or all(verdict == "unsupported" for verdict in verdicts):
        return 3
    return 0
