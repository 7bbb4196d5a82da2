"""How far a healthy cell may be from its reference: measured on the job itself, by a trial under rounding noise."""

from typing import NamedTuple

from harness.protocol.basis import STEPS, Basis, Curves


class Bounds(NamedTuple):
    """Relative differences."""

    first: float  # always allowed in step 1
    later: float  # and after it
    most: float  # never more is allowed
    hopeless: float  # a trial that moves the value further leaves nothing to compare


# The trial for float32 rounds 64 times as coarsely as float32 does, so it may move a value by more than is allowed.
_BOUNDS = {
    "float32": {"loss": Bounds(1e-5, 1e-4, 1e-2, 4e-2), "grad_norm": Bounds(1e-3, 5e-3, 1e-1, 4e-1)},
    "float16": {"loss": Bounds(2**-9, 2**-8, 0.25, 0.05), "grad_norm": Bounds(5e-2, 1e-1, 0.75, 0.15)},
    "bfloat16": {"loss": Bounds(2**-7, 2**-6, 0.25, 0.05), "grad_norm": Bounds(5e-2, 1e-1, 0.75, 0.15)},
}
_TIMES_DRIFT = 4
_FEWEST_STEPS = 3  # one step's drift is one draw, and may be small by luck


def allowed(reference: Basis, dtype: str, name: str, step: int) -> float | None:
    """None where rounding alone moves the value so far that a fault could not be told from it."""
    bounds = _BOUNDS.get(dtype, _BOUNDS["float32"])[name]
    if dtype not in reference.rounded:  # the reference ran by itself, with no cell to measure for
        return bounds.most
    drifts = [_drift(reference.curves, reference.rounded[dtype], name, each) for each in range(1, STEPS + 1)]
    if max(drifts[:step]) > bounds.hopeless:
        return None
    drift = max(each for each in drifts[: max(step, _FEWEST_STEPS)] if each <= bounds.hopeless)
    return min((bounds.first if step == 1 else bounds.later) + _TIMES_DRIFT * drift, bounds.most)


def at(curves: Curves, name: str, step: int) -> float | None:
    values: list[float | None] = getattr(curves, name)
    return values[step - 1] if step <= len(values) else None


def apart(ours: float, theirs: float) -> float:
    # Before version 5, Trainer logs a loss with four decimals.
    slack = 1.01e-4 if (ours, theirs) == (round(ours, 4), round(theirs, 4)) else 0
    return max(abs(ours - theirs) - slack, 0) / abs(theirs)


def _drift(plain: Curves, rounded: Curves, name: str, step: int) -> float:
    before, after = at(plain, name, step), at(rounded, name, step)
    if not before:
        return 0.0
    return float("inf") if after is None else abs(after - before) / abs(before)
