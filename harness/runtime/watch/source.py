"""Reads the user's source, to learn what a loop is going to do. It runs none of that code."""

from __future__ import annotations

import ast
import functools
import linecache
import operator
import re
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any, Callable, Iterator, NamedTuple, Tuple

from harness.protocol.places import place
from harness.runtime.watch.lines import is_library, own_frames

Calls = Tuple[Tuple[CodeType, int], ...]  # the user's own that lead somewhere, the innermost first
_MOST_FILES = 200
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda part, whole: part in whole,
    ast.NotIn: lambda part, whole: part not in whole,
}
_EXPRESSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>"}
_PLAIN = (int, float, str, type(None), tuple, list)


class Unknown(Exception):
    """Only running the code would tell."""


class Lines(NamedTuple):
    code: CodeType
    first: int
    last: int

    def hold(self, calls: Calls) -> bool:
        return any(code is self.code and self.first <= line <= self.last for code, line in calls)


class Loop(NamedTuple):
    node: ast.For | ast.While
    frame: FrameType
    conditions: tuple[ast.If, ...]  # between it and the next loop inside, or the current line

    @property
    def lines(self) -> Lines:
        """Unlike the frame, they may be kept."""
        return Lines(self.frame.f_code, self.node.lineno, self.node.end_lineno or 0)


def own_calls() -> Calls:
    return tuple((frame.f_code, line) for frame, line in own_frames())


def where(calls: Calls) -> str | None:
    return place(calls[0][0].co_filename, calls[0][1]) if calls else None


def words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)}


def text_of(file: str, line: int) -> str:
    return linecache.getline(file, line).partition("#")[0]


@functools.lru_cache(maxsize=32)
def tree(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.parse("")


def own_modules() -> list[ModuleType]:
    found = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
    own = [each for each in found if (file := vars(each).get("__file__")) and not is_library(file)]
    return own[:_MOST_FILES]


def enclosing(file: str, line: int) -> list[ast.stmt]:
    """The statements of one function that hold a line, the innermost first."""
    found: list[ast.stmt] = []
    node: ast.AST | None = tree(file)
    while node:
        node = next((each for each in _statements(node) if each.lineno <= line <= (each.end_lineno or 0)), None)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            found = []
        elif isinstance(node, ast.stmt):
            found.insert(0, node)
    return found


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):  # a handler, or a case
            yield from _statements(child)


def running_loops() -> list[Loop]:
    """The user's loops around the caller, the innermost first."""
    found, conditions = [], []
    for frame, line in own_frames():
        if frame.f_code.co_name in _EXPRESSIONS:  # the statements around it are those of another frame
            continue
        for node in enclosing(frame.f_code.co_filename, line):
            if isinstance(node, ast.If):
                conditions.append(node)
            elif isinstance(node, (ast.For, ast.While)):
                found.append(Loop(node, frame, tuple(conditions)))
                conditions = []
    return found


def name_of(node: ast.AST) -> str:
    """The last part of a dotted name, or of a call of one."""
    if isinstance(node, (ast.Call, ast.Subscript)):
        return name_of(node.func if isinstance(node, ast.Call) else node.value)
    return getattr(node, "attr", None) or getattr(node, "id", "")


def names_in(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **frame.f_locals}


def value_of(node: ast.AST, names: dict[str, Any], length: Callable[[Any], int] = len) -> Any:
    """Of variables, their plain attributes and items, and arithmetic on those."""

    def value(part: ast.AST) -> Any:
        return value_of(part, names, length)

    def plain(part: ast.AST) -> Any:
        if not isinstance(found := value(part), _PLAIN):
            raise Unknown
        return found

    try:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return names[node.id]
        if isinstance(node, ast.Attribute):
            owner = value(node.value)
            return {**vars(type(owner)), **vars(owner)}[node.attr]
        if isinstance(node, ast.Subscript):
            owner, index = value(node.value), node.slice
            key = plain(index.value if type(index).__name__ == "Index" else index)  # type: ignore[attr-defined]
            return (dict(owner) if isinstance(owner, dict) else plain(node.value))[key]
        if isinstance(node, ast.Tuple):
            return tuple(map(plain, node.elts))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not plain(node.operand)
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](plain(node.left), plain(node.right))
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return _OPERATORS[type(node.ops[0])](plain(node.left), plain(node.comparators[0]))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "len":
            return length(value(node.args[0]))
    except (LookupError, TypeError, ArithmeticError):
        raise Unknown from None
    raise Unknown


def flag(test: ast.expr, names: dict[str, Any], file: str) -> bool:
    """The value of a condition on settings: one with no number in it, and no name that a loop assigns to."""
    parts = [each for each in ast.walk(test) if isinstance(each, (ast.Name, ast.Attribute, ast.Subscript))]
    values = [value_of(each, names) for each in parts]
    if _changing(file) & set(map(name_of, parts)) or any(type(each) in (int, float) for each in values):
        raise Unknown
    found = value_of(test, names)
    return bool(found) if isinstance(found, _PLAIN) else True


@functools.lru_cache(maxsize=32)
def _changing(file: str) -> frozenset[str]:
    loops = (each for each in ast.walk(tree(file)) if isinstance(each, (ast.For, ast.While)))
    return frozenset(name for loop in loops for name in assigned(loop))


def assigned(node: ast.AST) -> set[str]:
    return {name_of(each) for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store)}


def own_files() -> set[str]:
    running = (frame.f_code.co_filename for frame, _ in own_frames())
    return {*(str(each.__file__) for each in own_modules()), *running}


def calls_at(code: CodeType, line: int) -> list[ast.Call]:
    found = (each for statement in enclosing(code.co_filename, line)[:1] for each in ast.walk(statement))
    return [each for each in found if isinstance(each, ast.Call) and each.lineno <= line <= (each.end_lineno or 0)]


def line_of_call(pattern: str) -> str | None:
    """The user's line that calls such a function: the last one before the present line, or else a file's only one."""
    for code, line in own_calls():
        calls = (node for node in ast.walk(tree(code.co_filename)) if isinstance(node, ast.Call))
        found = sorted({call.lineno for call in calls if re.fullmatch(pattern, name_of(call), re.IGNORECASE)})
        if chosen := [each for each in found if line - 20 <= each <= line][-1:] or found[: len(found) == 1]:
            return place(code.co_filename, chosen[0])
    return None


def variables() -> Iterator[tuple[str, Any]]:
    """Of the user's frames around the caller."""
    for frame, _ in own_frames():
        yield from names_in(frame).items()
