"""Answers whether there is a GPU. The answer is the true one, unless the line that asks could not go on with it."""

from __future__ import annotations

import ast
import functools
import linecache
from typing import Callable

from harness.runtime.emulate.cuda_on_cpu.record import (
    Record,
    caller,
    insisting,
    is_compiling,
    is_script_calling,
    package_of,
)
from harness.runtime.instrument.registry import around
from harness.runtime.watch.lines import is_library

_QUESTIONS = ("is_available", "device_count")
# These would go on to CUDA itself, which nothing stands in for. A cell gives their loops the CPU in another way.
_KNOW_THE_TRUTH = ("torch", "transformers", "accelerate", "deepspeed", "bitsandbytes", "triton", "harness")
_EXITS = ("exit", "_exit", "quit", "error")  # the last is argparse's


def install(record: Record) -> None:
    import torch

    gpus = max(record.job.spec.ranks // record.job.spec.nodes, 1)
    was_told = record.job.spec.pretends_gpu  # from then on the answers must agree

    def answer(name: str, pretended: object, usual: Callable[[], object]) -> object:
        nonlocal was_told
        if is_compiling() or package_of(frame := caller()) in _KNOW_THE_TRUTH:
            return usual()
        if frame.f_lineno in demands(frame.f_code.co_filename):
            was_told = True
            insisting.add(package_of(frame))
        if not is_script_calling():
            return usual()
        if not (was_told or (name == "device_count" and (record.uses_cuda or record.uses_nccl))):
            record.chose_cpu()
            return usual()
        record.device()
        record.change(f"torch.cuda.{name}()", usual(), pretended)
        return pretended

    def current_accelerator(usual: Callable[..., object], check_available: bool = False) -> object:
        if not is_script_calling() or (check_available and not was_told):
            return usual(check_available) if check_available else usual()
        record.device()
        return torch.device("cuda" if record.job.spec.pretends_gpu else "cpu")

    for module in filter(None, [torch.cuda, getattr(torch, "accelerator", None)]):
        around(module, "is_available", functools.partial(answer, "is_available", True))
        around(module, "device_count", functools.partial(answer, "device_count", gpus))
    if hasattr(torch, "accelerator"):
        around(torch.accelerator, "current_accelerator", current_accelerator)


@functools.lru_cache(maxsize=None)
def demands(file: str) -> frozenset[int]:
    """The lines that ask for a GPU, and end the script if there is none."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return frozenset()
    nodes = list(ast.walk(tree))
    mains = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "main"]
    last_words = {id(node) for main in mains for node in ast.walk(main) if isinstance(node, ast.Return)}
    probes = _probes(nodes, last_words) if is_library(file) else set()
    needs: list[tuple[ast.expr, bool]] = []  # a test, and how it must come out
    for node in (each for each in nodes if id(each) not in probes):
        if isinstance(node, ast.Assert):
            needs.append((node.test, True))
        elif isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Mod, ast.Div, ast.FloorDiv)):
            needs += [] if isinstance(node.left, (ast.Constant, ast.JoinedStr)) else [(node.right, True)]
        elif isinstance(node, ast.If):
            ends = [bool(block) and _ends(block[-1], last_words) for block in (node.body, node.orelse)]
            needs += [(node.test, ends[1])] if ends[0] != ends[1] else []
    assigned = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and _is_question(node.value)
    }
    return frozenset(line for test, outcome in needs for line in _helped_by_a_gpu(test, outcome, assigned))


def _probes(nodes: list[ast.AST], last_words: set[int]) -> set[int]:
    """The statements whose error a library catches, to go on in another way."""
    tries = [node for node in nodes if isinstance(node, ast.Try)]
    caught = [node for node in tries if any(not _ends(handler.body[-1], last_words) for handler in node.handlers)]
    return {id(each) for node in caught for statement in node.body for each in ast.walk(statement)}


def _ends(statement: ast.stmt, last_words: set[int]) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return _name(statement.value) in _EXITS
    is_bare = isinstance(statement, ast.Return) and (
        statement.value is None or isinstance(statement.value, ast.Constant)
    )
    return isinstance(statement, ast.Raise) or (is_bare and id(statement) in last_words)


def _helped_by_a_gpu(test: ast.expr, outcome: bool, assigned: dict[str, ast.expr]) -> list[int]:
    """The lines of the questions in `test` whose yes brings it nearer to `outcome`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _helped_by_a_gpu(test.operand, not outcome, assigned)
    if isinstance(test, ast.BoolOp):
        return [line for each in test.values for line in _helped_by_a_gpu(each, outcome, assigned)]
    if isinstance(test, ast.Compare):
        operator, right = test.ops[0], test.comparators[0]
        is_nothing = isinstance(right, ast.Constant) and not right.value
        falls = isinstance(operator, (ast.Lt, ast.LtE))
        if isinstance(operator, (ast.Eq, ast.Is, ast.NotEq, ast.IsNot)):
            rises = is_nothing == isinstance(operator, (ast.NotEq, ast.IsNot))
            return [line for side in (test.left, right) for line in _helped_by_a_gpu(side, outcome == rises, assigned)]
        return _helped_by_a_gpu(test.left, outcome != falls, assigned) + _helped_by_a_gpu(
            right, outcome == falls, assigned
        )
    asked = assigned.get(test.id, test) if isinstance(test, ast.Name) else test
    return [asked.lineno] if outcome and _is_question(asked) else []


def _is_question(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and _name(node) in _QUESTIONS


def _name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")
