"""The whole course of a scheduler, worked out without stepping it."""

from __future__ import annotations

import contextlib
import dis
import functools
import math
from types import CodeType, FunctionType
from typing import Any, Callable

import numpy as np

from harness.runtime.instrument.boundary import raise_if_meant
from harness.runtime.integrations.torch.schedulers import parts_of
from harness.runtime.watch.facts.schedule import Curve

_SPENT = 1e-3  # of the peak, where a decay has no end of its own
_POSITIONS = sorted({*range(64), *(int(64 * 1.05**power) for power in range(300))})
_WRITES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR")
_EFFECTS = {"print", "next", "append", "pop", "random", "rand", "uniform", "log_metric", "info", "write", "item"}


def position_of(scheduler: Any) -> float:
    parts, _ = parts_of(scheduler)
    return (
        getattr(scheduler, "last_epoch", 0) if hasattr(scheduler, "last_epoch") or not parts else position_of(parts[0])
    )


def curve_of(scheduler: Any) -> Curve:
    name = type(scheduler).__name__
    if not type(scheduler).__module__.startswith("torch."):
        return Curve(name)
    if name == "LambdaLR":
        curves = {_of_function(each) for each in scheduler.lr_lambdas[:1] + scheduler.lr_lambdas[-1:]}
        return curves.pop() if len(curves) == 1 else Curve(name)
    if name == "SequentialLR":
        parts, milestones = parts_of(scheduler)
        last, start = curve_of(parts[-1]), milestones[-1] if milestones else 0
        if last.end is None or last.span is None:
            return Curve(name)
        warm_up = min(curve_of(parts[0]).warm_up, milestones[0] if milestones else 0)
        return Curve(name, warm_up, start + last.span, start + last.end, last.floor, last.shape)
    if name == "CosineAnnealingLR":
        floor = float(scheduler.eta_min) / (float(max(scheduler.base_lrs)) or 1)
        return Curve(name, 0, scheduler.T_max, scheduler.T_max, floor, "periodic")
    if name == "OneCycleLR":
        return Curve(name, 0, scheduler.total_steps, scheduler.total_steps, 0.0, "finite")
    if name == "PolynomialLR":
        return Curve(name, 0, scheduler.total_iters, scheduler.total_iters, 0.0, "finite")
    if name == "LinearLR":
        floor, total = scheduler.end_factor / scheduler.start_factor, scheduler.total_iters
        return Curve(name, 0, total, total, floor, "finite") if floor < 1 else Curve(name, total)
    if name != "CyclicLR" and vars(scheduler).get("gamma", vars(scheduler).get("factor")) == 1:
        return Curve(name, shape="flat")
    if name == "MultiStepLR" and scheduler.milestones:
        last = max(scheduler.milestones)
        return Curve(name, 0, last, last, scheduler.gamma ** sum(scheduler.milestones.values()), "stairs")
    if name in ("StepLR", "ExponentialLR") and 0 < scheduler.gamma < 1:
        size = getattr(scheduler, "step_size", 1)
        return Curve(name, 0, size, size * math.ceil(math.log(_SPENT, scheduler.gamma) - 1e-9), _SPENT, "geometric")
    return Curve(name)


def _of_function(function: Any) -> Curve:
    """transformers' and diffusers' schedules are all of this kind."""
    if _is_pure(function):
        try:
            with np.errstate(all="ignore"):
                curve = _scan(lambda position: max(float(function(position)), 0.0))
        except Exception as error:  # it may not be meant for such positions
            raise_if_meant(error)
        else:
            # transformers' cosine rises again past its end, which nobody asks of it.
            has_one_fall = getattr(function, "keywords", {}).get("num_cycles") == 0.5 and curve.shape == "periodic"
            return curve._replace(shape="finite") if has_one_fall else curve
    return Curve("LambdaLR")


def _is_pure(function: Any, depth: int = 3) -> bool:
    """Whether calling it more often than the job does leaves no trace, as far as its code shows."""
    function = function.func if isinstance(function, functools.partial) else getattr(function, "__func__", function)
    if not isinstance(function, FunctionType) or not depth:
        return False
    code = function.__code__
    if _EFFECTS & set(code.co_names) or any(each.opname in _WRITES for each in dis.get_instructions(code)):
        return False
    used = [function.__globals__.get(name) for name in code.co_names]
    with contextlib.suppress(ValueError):  # an empty cell
        used += [cell.cell_contents for cell in function.__closure__ or ()]
    called = [each for each in used if isinstance(each, (FunctionType, functools.partial))]
    is_nested = any(isinstance(each, CodeType) and not each.co_name.startswith("<") for each in code.co_consts)
    return not is_nested and all(_is_pure(each, depth - 1) for each in called)


def _scan(factor: Callable[[int], float]) -> Curve:
    values: list[float] = []
    has_fallen = has_risen_again = False
    for position in _POSITIONS:
        value = factor(position)
        has_risen_again = has_fallen and value > values[-1]
        has_fallen = has_fallen or bool(values and value < values[-1])
        values.append(value)
        if has_risen_again or (has_fallen and not value):
            break
    peak = max(values[:-1] if has_risen_again else values)
    if min(values) == peak:
        return Curve("LambdaLR", shape="flat")
    top, last = _POSITIONS[values.index(peak)], _POSITIONS[len(values) - 1]
    warm_up = _first(lambda position: factor(position) >= peak, 0, top)
    if not has_fallen:
        return Curve("LambdaLR", warm_up)
    if has_risen_again:
        last = _first(lambda position: factor(position + 1) > factor(position), _POSITIONS[len(values) - 3], last)
    floor = factor(last)
    end = _first(lambda position: factor(position) <= floor, top, last)
    if not has_risen_again and factor(end - 1) - floor < 1e-14 * peak:  # it only ever comes closer
        spent = _first(lambda position: factor(position) <= _SPENT * peak, top, last)
        return Curve("LambdaLR", warm_up, None, spent, max(_SPENT, floor / peak), "geometric")
    if factor(end + 1) - floor > 2 * (factor(end - 1) - floor):  # a restart
        return Curve("LambdaLR", warm_up)
    if factor(end - 1) == factor(max(end - 2, 0)):
        return Curve("LambdaLR", warm_up, end, end, floor / peak, "stairs")
    return Curve("LambdaLR", warm_up, end, end, floor / peak, "periodic" if factor(end + 1) > floor else "finite")


def _first(holds: Callable[[int], bool], low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low
