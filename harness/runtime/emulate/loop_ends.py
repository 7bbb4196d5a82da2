"""Gives a job's own loops a way to end early, under a step limit alone.

Nothing outside a function can end one of its loops and let the rest of it run. An exception leaves the function too.
A debugger's jump needs a line after the loop, skips the exit of a `with`, and starts an outer loop afresh. So as the
user's files are compiled, each loop that calls anything becomes:

    for item in note(items):
        if ends(): break
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Callable, NamedTuple, Sized, cast

from harness.runtime.instrument import importlib_bootstrap_frames as frames
from harness.runtime.instrument import registry
from harness.runtime.instrument.importlib_bootstrap_frames import Arguments, Gate, Keywords
from harness.runtime.watch.lines import is_library

_NOTE, _ENDS = "__harness_loop_begins__", "__harness_loop_ends__"
_KNOW_THEIR_LENGTH = ("builtins", "numpy", "torch", "accelerate")


class Items(NamedTuple):
    """What a `for` goes over."""

    length: int | None
    is_range: bool
    start: int  # of a range


items: dict[tuple[CodeType, int], Items] = {}  # by the loop's first line
_answers: list[Callable[[FrameType, int, int], bool]] = []
_noting, _asking = Gate(), Gate()


@functools.lru_cache(maxsize=None)
def allow() -> None:
    _noting.is_open = True
    # Such wrappers only pass on their first argument, as far as torch.compile can see.
    registry.assign(builtins, _NOTE, frames.wrapped(_first, _note, _noting)[0])
    registry.assign(builtins, _ENDS, frames.wrapped(_first, _ask, _asking)[0])
    registry.around(SourceFileLoader, "get_code", _get_code)
    registry.assign(runpy, "compile", compiled)  # runpy compiles a script without a loader


def ask(answer: Callable[[FrameType, int, int], bool]) -> None:
    """From now on, before each turn. `answer` is given the loop's frame, and its first and last line."""
    _answers[:], _asking.is_open = [answer], True


def compiled(source: str | bytes, file: str, mode: str = "exec") -> CodeType:
    tree = ast.parse(source, file, mode)
    tree = _Loops(_for_numba(tree)).visit(tree)
    return compile(ast.fix_missing_locations(tree), file, mode, dont_inherit=True)


def _get_code(usual: Callable[..., CodeType], loader: SourceFileLoader, name: str) -> CodeType:
    """Past the cache of bytecode, which must neither serve this nor keep it."""
    file = loader.get_filename(name)
    compiles_itself = type(loader).source_to_code is not SourceFileLoader.source_to_code  # as typeguard's does
    return usual(loader, name) if compiles_itself or is_library(file) else compiled(loader.get_data(file), file)


def _first(value: object, *_: object) -> object:
    return value


def _caller() -> FrameType:
    return sys._getframe(4)  # past this, its caller, `uncompiled` and the wrapper


def _ask(arguments: Arguments, keywords: Keywords) -> tuple[None, Arguments, Keywords]:
    return None, (_answers[0](_caller(), *arguments[1:]),), keywords


def _note(arguments: Arguments, keywords: Keywords) -> tuple[None, Arguments, Keywords]:
    given, length = arguments[0], None
    with contextlib.suppress(Exception):  # it has no length
        given = given.iterable if _package(given) == "tqdm" else given
        # Asking a stream for its length makes its loader warn when it yields more.
        if _package(given) in _KNOW_THEIR_LENGTH and not _is_of_a_stream(given):
            length = len(cast(Sized, given))
    items[_caller().f_code, arguments[1]] = Items(
        length, type(given) is range, given.start if type(given) is range else 0
    )
    return None, arguments, keywords


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _is_of_a_stream(loader: object) -> bool:
    dataset = getattr(loader, "dataset", None)
    return dataset is not None and isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset)


def _for_numba(tree: ast.AST) -> set[ast.AST]:
    """The functions that may be handed to numba, which compiles their bytecode and could not call ours."""
    nodes = list(ast.walk(tree))
    imported = {each.name if isinstance(each, ast.alias) else getattr(each, "module", None) for each in nodes}
    if not any(name and name.partition(".")[0] == "numba" for name in imported):
        return set()
    passed = {getattr(part, "id", None) for each in nodes if isinstance(each, ast.Call) for part in each.args}
    kinds = (ast.FunctionDef, ast.ClassDef)
    return {each for each in nodes if isinstance(each, kinds) and (each.decorator_list or each.name in passed)}


class _Loops(ast.NodeTransformer):
    def __init__(self, spared: set[ast.AST]) -> None:
        self._spared = spared

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return node if node in self._spared else super().generic_visit(node)

    def visit_While(self, node: ast.For | ast.While) -> ast.AST:
        has_call = any(isinstance(each, ast.Call) for statement in node.body for each in ast.walk(statement))
        self.generic_visit(node)
        if has_call:
            first, last = node.lineno, node.body[-1].end_lineno
            if isinstance(node, ast.For):
                node.iter = _noted(node.iter, first)
            question = ast.parse(f"if {_ENDS}(False, {first}, {last}): break").body[0]
            for each in ast.walk(question):
                ast.copy_location(each, node.body[0])
            node.body.insert(0, question)
        return node

    visit_For = visit_While


def _noted(given: ast.expr, line: int) -> ast.expr:
    if isinstance(given, ast.Call) and getattr(given.func, "id", None) == "enumerate" and given.args:
        given.args[0] = _noted(given.args[0], line)
        return given
    call = ast.Call(ast.Name(_NOTE, ast.Load()), [given, ast.Constant(line)], [])
    return given if isinstance(given, ast.Starred) else ast.copy_location(call, given)
