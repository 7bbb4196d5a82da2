"""`results.json`. docs/results.md describes its format."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from msgspec import to_builtins

from harness.errors import InputError
from harness.matrix.cells import AXES
from harness.matrix.verdicts import Verdict
from harness.reports import guards
from harness.runner.execute import Result
from harness.runner.folders import end_of, write_atomically
from harness.worker.order import log_file

FILE_NAME = "results.json"

VERDICTS: tuple[str, ...] = get_args(Verdict)  # from the best to the worst
GOOD = ("passed", "reproduced", "fixed")
_REQUIRED = (
    "id",
    "scenario",
    *AXES,
    "case",
    "verdict",
    "reason",
    "failure",
    "observed",
    "metrics",
    "started",
    "seconds",
    "dir",
    "rerun",
)
_LOG_BYTES, _LOG_LINES = 6000, 30

Record = dict[str, Any]


def record(result: Result, folder: Path, rerun: str) -> Record:
    run, task, outcome = result.run, result.run.task, result.run.outcome
    expectation = task.expectation
    case = task.scenario.cases[expectation.case] if expectation.case and expectation.role == "broken" else None
    reference = result.reference if outcome.failure and not expectation.reference else None
    unobserved: Record = {"dtype": None, "engine": None, "ranks": None, "glibc": None, "versions": {}}
    return {
        "id": task.cell.id,
        "scenario": task.cell.scenario,
        **task.cell.axes,
        "repeat": task.cell.repeat,
        "case": expectation.case,
        "role": expectation.role,
        "about": {"title": case.title, "cause": case.cause, "source": case.report.source} if case else None,
        "advice": expectation.advice,
        "position": task.position,
        "fixes": [cell.id for cell in expectation.fixes],
        "fidelity": to_builtins(case.fidelity[task.cell.stack]) if case else None,
        "verdict": result.judgement.verdict,
        "reason": result.judgement.reason,
        "failure": asdict(outcome.failure) if outcome.failure else None,
        "observed": unobserved | (outcome.observed[0] if outcome.observed else {}),
        "metrics": {"loss": [], "grad_norm": []} | outcome.metrics,
        "guards": guards.states(task.config["guards"], outcome),
        "reference": result.reference and result.reference.id,
        "basis": outcome.basis or None,
        "launch": run.launch,
        "started": run.started.isoformat(timespec="milliseconds"),
        "seconds": round(run.seconds, 2),
        "peak_memory_mb": outcome.peak_memory_mb,
        "dir": str(run.folder.relative_to(folder)),
        "rerun": guards.rerun_with(rerun, task.cell, reference) if reference else rerun,
    }


def write(folder: Path, records: list[Record]) -> None:
    write_lines(folder, map(line_of, records))


def line_of(cell: Record) -> str:
    """One cell a line: easy to grep and to diff, without a line for every loss."""
    return json.dumps(cell, ensure_ascii=False, allow_nan=False)


def write_lines(folder: Path, lines: Iterable[str]) -> None:
    cells = ",\n".join(lines)
    write_atomically(folder / FILE_NAME, f'{{"format": 1, "cells": [\n{cells}\n]}}\n')


def folder_of(given: Path) -> Path:
    return (given.parent if given.is_file() else given).absolute()


def read(given: Path) -> list[Record]:
    """The cells of a run, given its folder or the file itself."""
    path = given if given.is_file() else given / FILE_NAME
    try:
        contents = json.loads(path.read_bytes())
        if contents["format"] != 1:
            raise InputError(f"{path} has format {contents['format']}, and this release reads format 1.")
        return [{key: cell[key] for key in _REQUIRED} | cell for cell in contents["cells"]]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name the folder of a run.") from None
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} does not hold a run's results ({type(error).__name__}: {error}).") from None


def log_path(cell: Record, folder: Path) -> Path:
    """That of the rank which failed, or else of the first."""
    return log_file(folder / cell["dir"] / "logs", (cell["failure"] or {}).get("rank", 0))


def log_end(cell: Record, folder: Path) -> str:
    text = end_of(log_path(cell, folder), _LOG_BYTES)
    return "\n".join(re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", text).strip().splitlines()[-_LOG_LINES:])


def grouped(cells: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return dict(groups)


def varying(cells: list[Record], *axes: str) -> list[str]:
    return [axis for axis in axes if len({cell[axis] for cell in cells}) > 1]


def with_rates(cells: list[Record]) -> list[Record]:
    """A cell that was repeated stands once, with its worst verdict and, as `rate`, how often that came."""
    merged = []
    for repeats in grouped(cells, lambda cell: " ".join(cell[key] for key in ("scenario", *AXES))).values():
        worst = max(repeats, key=lambda cell: VERDICTS.index(cell["verdict"]))
        count = sum(cell["verdict"] == worst["verdict"] for cell in repeats)
        merged.append(worst | {"rate": f" {count} of {len(repeats)}"} if len(repeats) > 1 else worst)
    return merged
