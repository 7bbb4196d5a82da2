"""Works out the fields that an earlier release did not store in `results.json` from those that it did."""

import shlex
from typing import Any

from harness.controller.config import arguments
from harness.protocol.basis import STEPS
from harness.protocol.findings import GuardState


def upgraded(cell: dict[str, Any]) -> dict[str, Any]:
    cell = dict(cell)
    if "overrides" not in cell:
        words = shlex.split(cell["rerun"])[2:]
        cell |= {"overrides": arguments.parse(words).overrides, "cold": "--cold" in words}
    if "guard_states" not in cell:
        sentences = cell.get("guards", {}).items()
        cell["guard_states"] = {name: vars(GuardState.from_sentence(state)) for name, state in sentences}
    if cell["failure"]:
        cell["failure"] = {"message": cell["reason"]} | cell["failure"]
    if "findings" not in cell and (failure := cell["failure"]) and failure["kind"] == "guard":
        finding = {"guard": failure["type"], "level": "fault", "step": failure.get("step")}
        cell["findings"] = [finding | {"message": failure["message"]}]
    if cell.get("basis") and "curves" not in cell["basis"]:
        cell["basis"] = cell["basis"] | _first_steps(cell["metrics"])
    return cell


def _first_steps(metrics: dict[str, Any]) -> dict[str, Any]:
    steps = range(1, STEPS + 1)
    logged = {name: dict(zip(metrics["step"], metrics[name], strict=False)) for name in ("loss", "grad_norm")}
    curves = {name: [values.get(step) for step in steps] for name, values in logged.items()}
    return {"curves": curves, "skipped": [step in metrics["skipped_steps"] for step in steps]}
