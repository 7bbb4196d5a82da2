"""The whole course of a scheduler, worked out without stepping it."""

from __future__ import annotations

import builtins
import dis
import functools
import inspect
import math
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Callable, Literal, NamedTuple, Sequence

import numpy as np
from torch.optim import lr_scheduler

from harness.runtime.instrument.boundary import raise_if_meant
from harness.runtime.integrations.torch.schedulers import parts_of

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import LRScheduler

_SPENT = 1e-3  # of the peak, where a decay has no end of its own
_POSITIONS = sorted({*range(64), *(int(64 * 1.05**power) for power in range(300))})
_WRITES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR")
_PURE_BUILTINS = "abs all any bool divmod enumerate float int isinstance len max min pow range round sum zip ValueError"
_PURE = (*(getattr(builtins, name) for name in _PURE_BUILTINS.split()), dict.get, np.clip, np.interp)


class Curve(NamedTuple):
    """Positions count the scheduler's own steps."""

    name: str
    warm_up: int = 0
    span: int | None = None  # the length that it was given: its total, its last milestone, or its step size
    end: int | None = None  # of its decay
    floor: float = 1.0  # the rate there, as a share of the peak
    shape: Literal["finite", "periodic", "stairs", "geometric", "flat", "unknown"] = "unknown"


def position_of(scheduler: LRScheduler) -> float:
    parts, _ = parts_of(scheduler)
    return (
        getattr(scheduler, "last_epoch", 0) if hasattr(scheduler, "last_epoch") or not parts else position_of(parts[0])
    )


def curve_of(scheduler: LRScheduler) -> Curve:
    name = type(scheduler).__name__
    if not type(scheduler).__module__.startswith("torch."):  # a subclass may compute anything
        return Curve(name)
    if isinstance(scheduler, lr_scheduler.LambdaLR):
        curves = {_of_function(each) for each in scheduler.lr_lambdas[:1] + scheduler.lr_lambdas[-1:]}
        return curves.pop() if len(curves) == 1 else Curve(name)
    if isinstance(scheduler, lr_scheduler.SequentialLR):
        parts, milestones = parts_of(scheduler)
        last, start = curve_of(parts[-1]), milestones[-1] if milestones else 0
        if last.end is None or last.span is None:
            return Curve(name)
        warm_up = min(curve_of(parts[0]).warm_up, milestones[0] if milestones else 0)
        return Curve(name, warm_up, start + last.span, start + last.end, last.floor, last.shape)
    if isinstance(scheduler, lr_scheduler.CosineAnnealingLR):
        floor = float(scheduler.eta_min) / (float(max(scheduler.base_lrs)) or 1)
        return Curve(name, 0, scheduler.T_max, scheduler.T_max, floor, "periodic")
    if isinstance(scheduler, lr_scheduler.OneCycleLR):
        return Curve(name, 0, scheduler.total_steps, scheduler.total_steps, 0.0, "finite")
    if name == "PolynomialLR":  # from torch 1.13
        return Curve(name, 0, vars(scheduler)["total_iters"], vars(scheduler)["total_iters"], 0.0, "finite")
    if isinstance(scheduler, lr_scheduler.LinearLR):
        floor, total = scheduler.end_factor / scheduler.start_factor, scheduler.total_iters
        return Curve(name, 0, total, total, floor, "finite") if floor < 1 else Curve(name, total)
    if name != "CyclicLR" and vars(scheduler).get("gamma", vars(scheduler).get("factor")) == 1:
        return Curve(name, shape="flat")
    if isinstance(scheduler, lr_scheduler.MultiStepLR) and scheduler.milestones:
        end = max(scheduler.milestones)
        return Curve(name, 0, end, end, scheduler.gamma ** sum(scheduler.milestones.values()), "stairs")
    if isinstance(scheduler, (lr_scheduler.StepLR, lr_scheduler.ExponentialLR)) and 0 < scheduler.gamma < 1:
        size = getattr(scheduler, "step_size", 1)
        return Curve(name, 0, size, size * math.ceil(math.log(_SPENT, scheduler.gamma) - 1e-9), _SPENT, "geometric")
    return Curve(name)


def _of_function(function: Callable[[int], float]) -> Curve:
    """transformers' and diffusers' schedules are all of this kind."""
    try:
        if _is_pure(function):
            with np.errstate(all="ignore"):
                curve = _scan(lambda position: max(float(function(position)), 0.0))
            # transformers' cosine rises again past its end, which nobody asks of it.
            has_one_fall = getattr(function, "keywords", {}).get("num_cycles") == 0.5 and curve.shape == "periodic"
            return curve._replace(shape="finite") if has_one_fall else curve
    except Exception as error:  # it may not be meant for such positions
        raise_if_meant(error)
    return Curve("LambdaLR")


def _is_pure(value: object, names: Sequence[str] = (), depth: int = 6) -> bool:
    """Whether to call it, or these attributes of it, more often than the job does can change nothing."""
    reached: list[object]
    if isinstance(value, (int, float, str, type(None), np.ufunc)) or any(value is each for each in _PURE):
        return True
    if isinstance(value, functools.partial):
        names = getattr(getattr(value.func, "__code__", None), "co_names", ())
        reached = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        names, reached = value.__func__.__code__.co_names, [value.__func__, value.__self__]
    elif isinstance(value, FunctionType):
        codes = [value.__code__, *(each for each in value.__code__.co_consts if isinstance(each, CodeType))]
        instructions = [each for code in codes for each in dis.get_instructions(code)]
        if any(each.opname in _WRITES for each in instructions):
            return False
        scope, names = {**vars(builtins), **value.__globals__}, [name for code in codes for name in code.co_names]
        reached = [scope.get(each.argval) for each in instructions if each.opname == "LOAD_GLOBAL"]
        reached += [*(cell.cell_contents for cell in value.__closure__ or ()), *(value.__defaults__ or ())]
    elif callable(value):
        return getattr(value, "__module__", None) in ("math", "_bisect")
    else:
        reached = [inspect.getattr_static(value, name, None) for name in names]
        reached += value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return depth > 0 and all(_is_pure(each, names, depth - 1) for each in reached)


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
