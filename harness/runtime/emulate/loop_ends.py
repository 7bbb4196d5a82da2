"""Gives a job's own loops a way to end early. As its files are compiled, every turn of a loop gets a question."""

from __future__ import annotations

import ast
import builtins
import functools
import re
import runpy
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, Callable

from harness.runtime.instrument.registry import around, assign
from harness.runtime.watch.lines import is_library

# Holds what answers, once training has begun. It is given the loop's first and last line.
asked: list[Callable[[int, int], bool]] = []
_NAME = "__harness_loop_ends__"
_OF_TRAINING = re.compile(r"backward|step|train|epoch|fit|update|optim|loss|batch|iter|grad|learn|run", re.IGNORECASE)
_COMPILED = re.compile(r"jit|compile|script|vectorize|kernel")  # by a library that could not read the question


@functools.lru_cache(maxsize=None)
def allow() -> None:
    assign(builtins, _NAME, asked)
    around(SourceFileLoader, "get_code", _get_code)
    assign(runpy, "compile", compiled)  # runpy compiles a script without a loader


def compiled(source: Any, file: str, mode: str = "exec") -> CodeType:
    tree = _Questions().visit(ast.parse(source, file, mode))
    return compile(ast.fix_missing_locations(tree), file, mode, dont_inherit=True)


def _get_code(usual: Callable[..., Any], loader: Any, name: str) -> Any:
    """Past the cache of bytecode, which must neither serve this nor keep it."""
    file = loader.get_filename(name)
    return usual(loader, name) if is_library(file) else compiled(loader.get_data(file), file)


class _Questions(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_compiled = any(_COMPILED.search(ast.dump(each)) for each in node.decorator_list)
        return node if is_compiled or node.name == "forward" else self.generic_visit(node)

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        self.generic_visit(node)
        inside = list(ast.walk(node))
        names = " ".join(getattr(each, "id", "") or getattr(each, "attr", "") for each in inside)
        if _OF_TRAINING.search(names) and any(isinstance(each, ast.Call) for each in inside):
            question = ast.parse(f"if {_NAME} and {_NAME}[0]({node.lineno}, {node.end_lineno}): break").body[0]
            for each in ast.walk(question):
                ast.copy_location(each, node.body[0])
            node.body.insert(0, question)
        return node

    visit_While = visit_For
