"""What the user's source could ever do. A cell ends too soon to wait and see."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from typing import Any, Iterable

from harness.runtime.watch import source
from harness.runtime.watch.lines import own_frames

_OTHERS = re.compile(r"(?!.*(sched|lr|warm|decay)).*(opt|scaler|env|prof|noise)", re.IGNORECASE)
_LOCAL_SGD = re.compile("local_?sgd|ModelAverager|average_parameters", re.IGNORECASE)


def may_step_scheduler(updates: Iterable[source.Calls]) -> bool:
    """`updates` are the calls that were seen to step an optimizer, whatever it is named."""
    known = {(code.co_filename, line) for calls in updates for code, line in calls[:1]}
    names: dict[str, dict[str, Any]] = {str(each.__file__): vars(each) for each in source.own_modules()}
    for frame, _ in reversed(list(own_frames())):
        names[frame.f_code.co_filename] = source.names_in(frame)
    for file in names:
        nodes = list(ast.walk(source.tree(file)))
        unused = {id(each.value) for each in nodes if isinstance(each, ast.Expr)}  # its parentheses were forgotten
        called = {id(each.func) for each in nodes if isinstance(each, ast.Call)}
        for node in nodes:
            if not (isinstance(node, ast.Attribute) and node.attr == "step") or id(node) in unused:
                continue
            owner = source.name_of(node.value)
            is_update = (file, node.lineno) in known and "sched" not in source.text_of(file, node.lineno)
            could_be = "sched" in owner or (id(node) in called and not is_update and not _OTHERS.match(owner))
            if could_be and not is_switched_off(file, node.lineno, names[file]):
                return True
    return False


@functools.lru_cache(maxsize=None)
def may_average_weights() -> bool:
    """Over the ranks: by a library's local SGD, or by an all_reduce of each weight itself."""
    for node in (node for file in source.own_files() for node in ast.walk(source.tree(file))):
        if isinstance(node, ast.Call) and _LOCAL_SGD.search(source.name_of(node)):
            return True
        if isinstance(node, ast.For) and {"parameters", "named_parameters", "state_dict"} & _names(node.iter):
            calls = (each for each in ast.walk(node) if isinstance(each, ast.Call) and each.args)
            reduced = (_names(each.args[0]) for each in calls if source.name_of(each) == "all_reduce")
            if any("grad" not in names and names & source.assigned(node.target) for names in reduced):
                return True
    return False


def may_call(name: str) -> bool:
    nodes = (node for file in source.own_files() for node in ast.walk(source.tree(file)))
    return any(isinstance(node, ast.Call) and source.name_of(node) == name for node in nodes)


def _names(node: ast.AST) -> set[str]:
    return set(map(source.name_of, ast.walk(node))) - {""}


def is_switched_off(file: str, line: int, names: dict[str, Any]) -> bool:
    for node in source.enclosing(file, line):
        if isinstance(node, ast.If):
            with contextlib.suppress(source.Unknown):
                if source.flag(node.test, names, file) != (line <= (node.body[-1].end_lineno or 0)):
                    return True
    return False
