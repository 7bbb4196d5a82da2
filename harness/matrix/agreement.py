"""The `agreement` guard: cells of one job must compute the same as `single` in fp32. docs/guards.md has the method."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from harness.matrix.cells import Cell
from harness.matrix.outcomes import Failure

NAME = "agreement"
STEPS = 6  # rounding grows from step to step, and the tolerances were measured over this many
IS_REFERENCE = "this is the reference"
NO_TRAINING = "the job has no training phase"
NO_REFERENCE = "no reference cell (single, fp32) ran with it"

_WORDS = {"loss": "The loss", "grad_norm": "The gradient norm"}
# Relative differences, for the first step and for later ones.
_FULL = {"loss": (1e-5, 1e-5), "grad_norm": (1e-4, 1e-4)}
_HALF = {"loss": (1e-4, 2e-3), "grad_norm": (5e-3, 1e-1)}
# A trained model is more sensitive to rounding than the small ones that those were measured on, but not beyond this.
_MOST_ROUNDING = {"loss": 5e-2, "grad_norm": 3e-1}
_TIMES_ROUNDING = 4
_WHOLE_TOLERANCE = 2e-2  # a mean of means is that near the true mean
_START_TOLERANCE = 2e-2  # the weights may have been rounded to bfloat16


@dataclass(frozen=True)
class Trace:
    """What a cell that finished brings to the comparison."""

    metrics: Mapping[str, Any]
    basis: Mapping[str, Any]
    observed: Mapping[str, Any]

    @property
    def is_half(self) -> bool:
        return self.observed.get("dtype") != "float32"

    def at(self, name: str, step: int) -> float | None:
        return dict(zip(self.metrics["step"], self.metrics[name], strict=True)).get(step)


@dataclass(frozen=True)
class Agreement:
    """With neither field, the cell agrees."""

    failure: Failure | None = None
    not_compared: str | None = None

    @property
    def state(self) -> str:
        """As the worker's guards word theirs."""
        if self.not_compared:
            return f"not {'checked' if self.words else 'needed'}: {self.not_compared}"
        return "tripped" if self.failure else "held"

    @property
    def words(self) -> str:
        """For the reason of a cell that passed."""
        if self.not_compared in (IS_REFERENCE, NO_TRAINING):
            return ""
        return f" It was not compared: {self.not_compared}." if self.not_compared else " It agrees with single in fp32."


def reference_of(cell: Cell) -> Cell:
    return replace(cell, precision="fp32", parallel="single")


def partners(cell: Cell, planned: Collection[Cell]) -> tuple[Cell | None, Cell | None]:
    """Its reference, in its own image or else on the host, and the cell that shows what its precision alone does."""
    candidates = map(reference_of, (cell, replace(cell, image="host")))
    reference = next((each for each in candidates if each in planned and each != cell), None)
    rounded = reference and replace(reference, precision=cell.precision)
    return reference, rounded if rounded in planned and rounded != cell else None


def recorded(record: Mapping[str, Any]) -> Trace | None:
    """From a cell of `results.json`."""
    finished = record.get("basis") and not record["failure"] and record["verdict"] not in ("unsupported", "error")
    return Trace(record["metrics"], record["basis"], record["observed"]) if finished else None


def judge(cell: Cell, traces: Mapping[Cell, Trace], planned: Collection[Cell]) -> Agreement:
    """`traces` are those of the planned cells that finished."""
    reference, rounded = partners(cell, planned)
    if reference is None and cell == reference_of(cell):
        return Agreement(not_compared=IS_REFERENCE)
    if obstacle := obstacle_in(traces[cell]):
        return Agreement(not_compared=obstacle)
    if reference is None:
        return Agreement(not_compared=NO_REFERENCE)
    if reference not in traces:
        return Agreement(not_compared="the reference cell did not finish")
    return compare(traces[cell], traces[reference], traces.get(rounded) if rounded else None)


def compare(own: Trace, reference: Trace, rounded: Trace | None = None) -> Agreement:
    steps, obstacle = _comparable_steps(own, reference)
    if not steps:
        return Agreement(not_compared=obstacle)
    differences = list(_differences(own, reference, steps))
    if not differences:
        return Agreement(not_compared="no loss was logged in the steps that can be compared")
    rounding = dict.fromkeys(_WORDS, 0.0)
    if own.is_half and rounded:
        for name, _, difference in _differences(rounded, reference, _comparable_steps(rounded, reference)[0]):
            rounding[name] = max(rounding[name], difference)
    excuse = None
    for name, step, difference in differences:
        tolerance = (_HALF if own.is_half else _FULL)[name][step > 1]
        if difference <= tolerance:
            continue
        is_like_single = own.observed.get("parallel") == "single" or difference <= _TIMES_ROUNDING * rounding[name]
        if own.is_half and is_like_single and difference <= _MOST_ROUNDING[name]:
            excuse = f"{own.observed['dtype']} alone moves this model's numbers by more than the tolerances"
            continue
        ratio = (own.at(name, step) or 0) / (reference.at(name, step) or 1)
        message = (
            f"{_WORDS[name]} is {own.at(name, step):.6g}, but {reference.at(name, step):.6g} under single in fp32: "
            f"{difference:.2%} apart, where {tolerance:.3%} is allowed. {_causes(name, ratio)}"
        )
        return Agreement(Failure("guard", NAME, message, phase="train", step=step))
    return Agreement(not_compared=excuse)


def _causes(name: str, ratio: float) -> str:
    times = round(ratio)
    if name == "loss" and times > 1 and abs(ratio - times) < _WHOLE_TOLERANCE * times:
        return (
            f"It is {times} times as large, as when a model or a compute_loss takes num_items_in_batch and ignores it: "
            "Trainer then adds up the means of ranks and micro-batches. Divide a summed loss by that count, or set "
            "`model.accepts_loss_kwargs = False` before making the Trainer."
        )
    return (
        "Usual causes: a loss that is averaged over each micro-batch instead of over all tokens, a model or a "
        "compute_loss that ignores num_items_in_batch, or gradients that an engine scales or reduces in its own way."
    )


def obstacle_in(trace: Trace) -> str | None:
    """Why no cell could be compared with this one."""
    if trace.basis.get("trains") is False:
        return NO_TRAINING
    if not trace.basis.get("samples"):
        return "no Trainer took a first step"
    if trace.observed.get("replicas") == 0:
        return "DataParallel makes no replicas on a CPU"
    return trace.basis.get("chance")


def _comparable_steps(own: Trace, reference: Trace) -> tuple[range, str]:
    """The first steps, up to one that the two took differently for a harmless reason, and that reason."""
    if obstacle := obstacle_in(own) or obstacle_in(reference):
        return range(0), obstacle
    starts = list(zip(own.basis["start"], reference.basis["start"], strict=False))
    if any(abs((a or 0) - (b or 0)) > _START_TOLERANCE * abs(b or 0) + 1e-6 for a, b in starts):
        return range(0), "it starts from other weights than the reference"
    pairs = list(zip(own.basis["samples"], reference.basis["samples"], strict=False))
    for step, (ours, theirs) in enumerate(pairs, 1):
        if ours is None or theirs is None:
            return range(1, step), "its batches are ragged, or cannot be read"
        if ours != theirs:
            return range(1, step), "its steps get other samples than the reference's"
        if step - 1 in own.metrics["skipped_steps"]:
            return range(1, step), "the gradient scaler skipped a step"
        if step > 1 and own.observed.get("dtype") == "float16" and step - 1 not in own.metrics["step"]:
            return range(1, step), "the gradient scaler may have skipped a step that was not logged"
    return range(1, len(pairs) + 1), ""


def _differences(own: Trace, reference: Trace, steps: range) -> Iterator[tuple[str, int, float]]:
    for step in steps:
        for name in _WORDS:
            ours, theirs = own.at(name, step), reference.at(name, step)
            if ours is None or not theirs or (name == "grad_norm" and step in own.metrics["skipped_steps"]):
                continue
            # Before version 5, Trainer logs a loss with four decimals.
            slack = 1.01e-4 if (ours, theirs) == (round(ours, 4), round(theirs, 4)) else 0
            yield name, step, max(abs(ours - theirs) - slack, 0) / abs(theirs)
