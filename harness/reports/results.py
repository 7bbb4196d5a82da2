"""`results.json`. docs/results.md describes its format."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from harness.runner.execute import Result
from harness.runner.folders import write_atomically

FILE_NAME = "results.json"

Record = dict[str, Any]


def record(result: Result, folder: Path, rerun: str) -> Record:
    run, task, outcome = result.run, result.run.task, result.run.outcome
    expectation = task.expectation
    fidelity = task.scenario.cases[expectation.case].fidelity.get(task.cell.stack) if expectation.case else None
    unobserved: Record = {"dtype": None, "engine": None, "ranks": None, "glibc": None, "versions": {}}
    return {
        "id": task.cell.id,
        "scenario": task.cell.scenario,
        **task.cell.axes,
        "repeat": task.cell.repeat,
        "case": expectation.case,
        "role": expectation.role,
        "fixes": [cell.id for cell in expectation.fixes],
        "fidelity": to_builtins(fidelity) if expectation.role == "broken" else None,
        "verdict": result.judgement.verdict,
        "reason": result.judgement.reason,
        "failure": asdict(outcome.failure) if outcome.failure else None,
        "observed": unobserved | (outcome.observed[0] if outcome.observed else {}),
        "metrics": {"loss": [], "grad_norm": []} | outcome.metrics,
        "launch": run.launch,
        "started": run.started.isoformat(timespec="milliseconds"),
        "seconds": round(run.seconds, 2),
        "peak_memory_mb": outcome.peak_memory_mb,
        "dir": str(run.folder.relative_to(folder)),
        "rerun": rerun,
    }


def write(folder: Path, records: list[Record]) -> None:
    # One cell a line: easy to grep and to diff, without a line for every loss.
    cells = ",\n".join(json.dumps(each, ensure_ascii=False, allow_nan=False) for each in records)
    write_atomically(folder / FILE_NAME, f'{{"format": 1, "cells": [\n{cells}\n]}}\n')


def read(folder: Path) -> list[Record]:
    path = folder / FILE_NAME
    return json.loads(path.read_bytes())["cells"] if path.exists() else []
