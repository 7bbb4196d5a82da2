"""What the user's source could ever do. A cell ends too soon to wait and see."""

from __future__ import annotations

import ast
import contextlib
import re
from typing import Any, Iterable

from harness.runtime.watch import source
from harness.runtime.watch.lines import own_frames

_OTHERS = re.compile(r"(?!.*(sched|lr|warm|decay)).*(opt|scaler|env|prof|noise)", re.IGNORECASE)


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


def may_call(name: str) -> bool:
    nodes = (node for file in source.own_files() for node in ast.walk(source.tree(file)))
    return any(isinstance(node, ast.Call) and source.name_of(node) == name for node in nodes)


def is_switched_off(file: str, line: int, names: dict[str, Any]) -> bool:
    for node in source.enclosing(file, line):
        if isinstance(node, ast.If):
            with contextlib.suppress(source.Unknown):
                if source.flag(node.test, names, file) != (line <= (node.body[-1].end_lineno or 0)):
                    return True
    return False
