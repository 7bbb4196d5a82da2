"""How long a training is meant to be. A cell stops after a few steps, so this is read from its loops or its Trainer."""

from __future__ import annotations

import ast
import contextlib
import math
import re
import sys
import traceback
from typing import Any, Iterator, NamedTuple, Sequence

from harness.runtime.watch import source
from harness.runtime.watch.facts.schedule import Plan
from harness.runtime.watch.source import Calls, Loop, Unknown

_PASS_THROUGH = ("enumerate", "tqdm", "track", "iter", "list", "log_every", "progress_bar")
_TRAINERS = re.compile(r"transformers\.trainer|(lightning\.pytorch|pytorch_lightning)\.trainer\.trainer")


class Counter(NamedTuple):
    """A variable that ends a loop when it reaches its bound."""

    value: int
    bound: int


class Level(NamedTuple):
    """One loop, as it stands at a backward pass."""

    turns: int | None
    start: int  # of a range that begins at a variable, as after a resume
    counters: dict[int, Counter]  # by their lines
    may_leave: bool  # for another reason, such as early stopping
    may_skip: bool  # the backward pass, in many of its turns
    has_branches: bool  # each with a backward pass of its own


def library_trainer() -> Any:
    """That of transformers or of Lightning, if the caller runs inside one."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name in ("train", "fit") and _TRAINERS.fullmatch(frame.f_globals.get("__name__", "")):
            return frame.f_locals.get("self")
    return None


def is_lightning(trainer: Any) -> bool:
    return hasattr(trainer, "lightning_module")


def of_trainer(trainer: Any) -> Plan:
    if not is_lightning(trainer):  # a cell may have cut its max_steps
        return Plan(at_least=trainer.state.max_steps)
    if not trainer.lightning_module.automatic_optimization:  # which may step as seldom as it likes
        return Plan()
    batches, epochs, accumulation = trainer.num_training_batches, trainer.max_epochs, trainer.accumulate_grad_batches
    has_epochs = math.isfinite(batches) and (epochs or 0) > 0
    by_epochs = math.ceil(batches / accumulation) * epochs if has_epochs else math.inf
    updates = min(by_epochs, trainer.max_steps if trainer.max_steps > 0 else math.inf)
    if not math.isfinite(updates):
        return Plan()
    return Plan(int(updates), int(updates), epochs if updates == by_epochs else None, accumulation)


def levels(since: Calls = ()) -> list[Level]:
    """The loops around the caller, the innermost first, up to one in which a scheduler is made, as by those calls."""
    found = []
    for loop in source.running_loops():
        if loop.lines.hold(since) or any("sched" in name.lower() for name in source.assigned(loop.node)):
            break
        found.append(_level(loop))
    return found


def turns(loop: Loop) -> int | None:
    return _level(loop).turns


def of_loops(before: Sequence[Level], now: Sequence[Level], passes: int, all_passes: int) -> Plan:
    """From the loops at one backward pass, and an update later. `passes` of `all_passes` between came from its line."""
    if not now or len(before) != len(now):
        return Plan()
    has_branches = any(level.has_branches for level in now)
    per_update = all_passes if has_branches else passes
    turns, at_least, limit, is_whole, is_sure = 1.0, 0.0, math.inf, True, True
    for old, level in zip(before, now):
        if level.may_skip:
            return Plan(at_least=int(at_least))
        ends = [_updates_until(old.counters.get(line), counter) for line, counter in level.counters.items()]
        limit = min([limit, *filter(None, ends)])
        is_sure &= not level.may_leave and all(ends)
        if level.turns is None and not any(ends):
            is_whole = False
            break
        turns *= math.inf if level.turns is None else level.turns
        if is_sure and math.isfinite(so_far := min(turns / per_update, limit)):
            at_least = so_far
    if not is_whole or (has_branches and passes != all_passes):
        return Plan(at_least=int(min(at_least, limit)))
    counted = [level.turns for level in now]
    has_epochs = len(now) > 1 and turns / per_update <= limit * 1.1 and (len(now) > 2 or counted[0] != per_update)
    updates = math.ceil(min(turns / per_update, limit))
    return Plan(int(min(at_least, limit)), updates, counted[-1] if has_epochs else None, per_update)


def _updates_until(before: Counter | None, now: Counter) -> float | None:
    pace = now.value - before.value if before else 0
    return now.bound / pace if pace > 0 else None


def _level(loop: Loop) -> Level:
    node, names = loop.node, source.names_in(loop.frame)
    turns, start, counters, may_leave, may_skip = None, 0, {}, False, False
    with contextlib.suppress(Unknown):
        if isinstance(node, ast.For):
            turns, start = _turns(node.iter, names)
        else:
            counters[node.lineno] = _counter(node.test, names, (ast.Lt, ast.LtE))
    for jump, test in _jumps(node.body, None):
        if isinstance(jump, ast.Continue):
            may_skip |= any(isinstance(each, ast.Mod) for each in ast.walk(test or jump))
            continue
        try:
            counters[jump.lineno] = _counter(test, names, (ast.Gt, ast.GtE, ast.Eq))
        except Unknown:
            may_leave = True
    has_branches = False
    for condition in loop.conditions:
        if _runs_backward(condition.body) and _runs_backward(condition.orelse):
            has_branches = True
            continue
        try:
            source.flag(condition.test, names, loop.frame.f_code.co_filename)
        except Unknown:
            may_skip = True
    return Level(turns, start, counters, may_leave, may_skip, has_branches)


def _runs_backward(body: list[ast.stmt]) -> bool:
    return any(source.name_of(each) == "backward" for statement in body for each in ast.walk(statement))


def _jumps(body: Sequence[ast.AST], test: ast.expr | None) -> Iterator[tuple[ast.stmt, ast.expr | None]]:
    """Each with its nearest condition."""
    for node in body:
        if isinstance(node, (ast.Break, ast.Continue, ast.Return)):
            yield node, test
        elif isinstance(node, ast.If):
            yield from _jumps(node.body, node.test)
            yield from _jumps(node.orelse, None)
        elif not isinstance(node, (ast.For, ast.While, ast.FunctionDef, ast.expr)):
            yield from _jumps(list(ast.iter_child_nodes(node)), test)


def _counter(test: ast.expr | None, names: dict[str, Any], comparisons: tuple[type, ...]) -> Counter:
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], comparisons):
        value, bound = (source.value_of(each, names, _length) for each in (test.left, test.comparators[0]))
        if type(value) is int and type(bound) is int and bound > 0:
            return Counter(value, bound)
    raise Unknown


def _turns(node: ast.expr, names: dict[str, Any]) -> tuple[int, int]:
    if not isinstance(node, ast.Call):
        return _length(source.value_of(node, names, _length)), 0
    name = source.name_of(node)
    if name in ("range", "trange") and node.args:
        bounds = [source.value_of(each, names, _length) for each in node.args]
        if all(type(each) is int for each in bounds):
            return len(range(*bounds)), 0 if isinstance(node.args[0], ast.Constant) else range(*bounds).start
    elif name in _PASS_THROUGH and node.args:
        return _turns(node.args[0], names)
    elif name == "zip" and node.args:
        return min(_turns(each, names) for each in node.args)
    raise Unknown


def _length(sized: Any) -> int:
    kinds = {kind.__name__ for kind in type(sized).__mro__}
    if "tqdm" in kinds:
        return _length(sized.iterable)
    if kinds & {"_FabricDataLoader", "DataLoaderAdapter"}:  # Fabric's and Accelerate's only pose as one
        kinds.add("DataLoader")
    # Asking a stream for its length makes its loader warn when it yields more.
    is_stream = "DataLoader" in kinds and not hasattr(sized.dataset, "__getitem__")
    if is_stream or not kinds & {"range", "list", "tuple", "DataLoader", "Dataset", "Tensor", "ndarray"}:
        raise Unknown
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        raise Unknown from None
