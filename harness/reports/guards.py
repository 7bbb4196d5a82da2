"""What the guards saw, in a run's records."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from typing import Any

from harness.config import schema
from harness.matrix import agreement
from harness.matrix.cells import AXES, Cell
from harness.matrix.outcomes import Outcome
from harness.worker.guards.ledger import HELD, NOT_CHECKED, NOT_NEEDED

Record = dict[str, Any]


def states(switches: Mapping[str, bool], outcome: Outcome) -> dict[str, str]:
    ended_early = outcome.failure or outcome.unsupported or outcome.error
    silent = NOT_CHECKED + ("the job ended before it looked" if ended_early else "the job did not call it")
    of_training = () if ended_early or outcome.basis.get("trains") else (each.name for each in fields(schema.Guards))
    seen = dict.fromkeys(of_training, NOT_NEEDED + agreement.NO_TRAINING) | {"preflight": HELD} | outcome.guards
    found = {name: seen.get(name, silent) if is_on else "off" for name, is_on in switches.items()}
    if outcome.failure and outcome.failure.kind == "guard":
        found[outcome.failure.type] = "tripped"
    return found


def rerun_with(rerun: str, cell: Cell, reference: Cell) -> str:
    """Alone, a cell that disagreed would have nothing to disagree with, and pass."""
    both = {
        f"{axis}={own}": f"{axis}={theirs},{own}"
        for axis, own in cell.axes.items()
        if (theirs := reference.axes[axis]) != own
    }
    return shlex.join(both.get(word, word) for word in shlex.split(rerun))


def compare_across_runs(records: list[Record]) -> None:
    """For shards: judges the cells whose reference ran elsewhere, with the same settings."""
    jobs: dict[tuple[str, ...], dict[Cell, Record]] = defaultdict(dict)
    for record in records:
        settings = (word for word in shlex.split(record["rerun"]) if word.partition("=")[0] not in (*AXES, "ranks"))
        cell = Cell(record["scenario"], **{axis: record[axis] for axis in AXES}, repeat=record.get("repeat", 1))
        jobs[tuple(settings)][cell] = record
    for cells in jobs.values():
        traces = {cell: trace for cell, record in cells.items() if (trace := agreement.recorded(record))}
        for cell, record in cells.items():
            was_alone = record.get("guards", {}).get(agreement.NAME) == NOT_CHECKED + agreement.NO_REFERENCE
            if was_alone and record["verdict"] == "passed" and (reference := agreement.partners(cell, cells)[0]):
                _amend(record, agreement.judge(cell, traces, cells), cell, reference)


def _amend(record: Record, found: agreement.Agreement, cell: Cell, reference: Cell) -> None:
    record["reference"] = reference.id
    record["guards"][agreement.NAME] = found.state
    if found.failure:
        record |= {"verdict": "unexpected", "reason": str(found.failure), "failure": asdict(found.failure)}
        record["rerun"] = rerun_with(record["rerun"], cell, reference)
    else:
        record["reason"] = record["reason"].replace(
            agreement.Agreement(None, agreement.NO_REFERENCE).words, found.words
        )


def summary(records: list[Record]) -> Iterator[str]:
    """Lines on the cells that finished: how many agree, and which guards could not look."""
    finished = [record for record in records if record["verdict"] in ("passed", "fixed")]
    unseen: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for record in finished:
        for name, state in record.get("guards", {}).items():
            if state.startswith(NOT_CHECKED):
                unseen[state.removeprefix(NOT_CHECKED)][name] += 1
    if agreeing := sum(record.get("guards", {}).get(agreement.NAME) == HELD for record in finished):
        yield f"Agreement with single in fp32: {_cells(agreeing)}."
    for reason, counts in unseen.items():
        if (count := counts.pop(agreement.NAME, 0)) and len(finished) > 1:
            yield f"Not compared, {_cells(count)}: {reason}."
        if counts:
            where = f", {_cells(max(counts.values()))}" if len(finished) > 1 else ""
            yield f"Not checked{where}: {', '.join(counts)}, since {reason}."


def _cells(count: int) -> str:
    return f"{count} cell{'s' * (count != 1)}"
