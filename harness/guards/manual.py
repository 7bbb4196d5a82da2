"""Reads the guards' docstrings, which need no framework."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from harness import guards

_EXAMPLE = re.compile(r"^```diff *(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


class Example(NamedTuple):
    """A whole script. Lines that begin with `-` are in the faulty one alone, and those with `+` in the healthy one."""

    keys: dict[str, str]  # of its cell, as the words after `diff` give them
    lines: list[str]

    @property
    def faulty(self) -> str:
        return "".join(f"{line[1:]}\n" for line in self.lines if not line.startswith("+"))

    @property
    def healthy(self) -> str:
        return "".join(f"{line[1:]}\n" for line in self.lines if not line.startswith("-"))


class Entry(NamedTuple):
    name: str
    summary: str
    text: str  # in Markdown
    examples: list[Example]
    needs_torch: bool


def entry(name: str) -> Entry:
    docstring = ast.get_docstring(ast.parse(guards.files()[name].read_text("utf-8"))) or ""
    summary, _, text = docstring.partition("\n\n")
    found = _EXAMPLE.findall(text)
    examples = [Example(dict(each.split("=", 1) for each in keys.split()), body.splitlines()) for keys, body in found]
    return Entry(name, " ".join(summary.split()), text, examples, guards.needs_torch(name))
