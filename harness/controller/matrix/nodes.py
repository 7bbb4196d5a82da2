"""One cell from those that `harness watch` made on each node of a job. Only here are the nodes' ranks compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from harness.protocol.cells import WATCH
from harness.protocol.findings import HELD, OFF, TRIPPED, Finding, GuardState
from harness.protocol.results import CellResult, Failure, Verdict

_FEWEST_STEPS = 3
_DRIFT = "The weights differ between the nodes, so their gradients are not averaged. Train through the DDP wrapper."
_SAME = "The nodes read the same samples. The usual cause: the data is split by LOCAL_RANK, and not by RANK."


def joined(cells: Sequence[CellResult]) -> list[CellResult]:
    """Nodes of one job have the same count of ranks, and none in common."""
    jobs: list[list[CellResult]] = []
    for cell in cells:
        candidates = jobs if _is_node(cell) else []  # a matrix has too many cells to compare in pairs
        job = next((job for job in candidates if all(_are_nodes(cell, other) for other in job)), None)
        jobs.append([cell]) if job is None else job.append(cell)
    return [_merged(sorted(job, key=lambda cell: cell.watched_ranks)) if job[1:] else job[0] for job in jobs]


def _is_node(cell: CellResult) -> bool:
    return cell.scenario == WATCH and bool(cell.watched_ranks)


def _are_nodes(one: CellResult, other: CellResult) -> bool:
    if not (_is_node(one) and _is_node(other)):
        return False
    counts = {one.observed.ranks, other.observed.ranks} - {None}
    return len(counts) < 2 and not set(one.watched_ranks) & set(other.watched_ranks)


def _merged(nodes: list[CellResult]) -> CellResult:
    worst = max(nodes, key=lambda cell: (get_args(Verdict).index(cell.verdict), not _only_followed(cell)))
    findings = {(each.guard, each.level): each for cell in [*reversed(nodes), worst] for each in cell.findings}
    states = worst.guard_states | {guard: TRIPPED for guard, level in findings if level == "fault"}
    cell = replace(
        worst,
        watched_ranks=tuple(rank for node in nodes for rank in node.watched_ranks),
        findings=tuple(findings.values()),
        guard_states=states,
        metrics=nodes[0].metrics | _mean_loss(nodes),
    )
    bases = [node.basis for node in nodes if node.basis]
    weights = [set(step) for step in zip(*(each.weights for each in bases), strict=False) if None not in step]
    samples = [step for step in zip(*(each.samples for each in bases), strict=False) if None not in step]
    if weights:
        cell = _with(cell, "rank_drift", _DRIFT if any(len(step) > 1 for step in weights) else None)
    if len(set(samples)) >= _FEWEST_STEPS:
        cell = _with(cell, "same_samples", _SAME if all(len(set(step)) < len(step) for step in samples) else None)
    return cell


def _only_followed(cell: CellResult) -> bool:
    return bool(cell.failure and "by peer" in cell.failure.message)


def _mean_loss(nodes: list[CellResult]) -> dict[str, list[float | None]]:
    shares = [len(node.watched_ranks) for node in nodes]
    steps = list(zip(*(node.metrics["loss"] for node in nodes), strict=False))
    means = [
        None if None in step else sum(map(float.__mul__, map(float, step), shares)) / sum(shares) for step in steps
    ]
    return {"loss": means + nodes[0].metrics["loss"][len(steps) :]}


def _with(cell: CellResult, guard: str, message: str | None) -> CellResult:
    if cell.guard_states.get(guard, OFF) in (OFF, TRIPPED):
        return cell
    state: GuardState = TRIPPED if message else HELD
    cell = replace(cell, guard_states=cell.guard_states | {guard: state})
    if message is None:
        return cell
    failure = cell.failure or Failure("guard", guard, message, phase="train")
    findings = (*cell.findings, Finding(guard, "fault", None, message))
    return replace(cell, verdict="unexpected", reason=str(failure), failure=failure, findings=findings)
