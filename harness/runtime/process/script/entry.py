"""Runs a script, a module or a piece of code in this process, as `python` would."""

from __future__ import annotations

import importlib.util
import re
import runpy
import sys
import types
from pathlib import Path

from harness.protocol.command import Entry


def run(entry: Entry, rank: int) -> None:
    """The first item of `sys.path` must be the one that Python put there, or one that can go."""
    target, arguments = entry.target, entry.arguments_of(rank)
    sys.argv = ["-c" if entry.kind == "code" else target, *arguments]
    if entry.kind == "script":
        sys.path[0] = str(Path(target).resolve().parent)
        runpy.run_path(str(Path(target).absolute()), run_name="__main__")
    elif entry.kind == "module":
        sys.path[0] = str(Path.cwd())
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        from harness.runtime.emulate import loop_ends

        sys.path[0] = ""
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(loop_ends.compiled(target, "<command>"), vars(main))


def installed_package(entry: Entry) -> str | None:
    """The folder of the package that a command starts. It is the user's own code, wherever it is installed."""
    name = entry.target if entry.kind == "module" else None
    if entry.kind == "script" and not entry.target.endswith(".py") and Path(entry.target).is_file():
        found = re.search(r"^from (\w+)[\w.]* import", Path(entry.target).read_text(errors="replace"), re.MULTILINE)
        name = found and found[1]
    spec = importlib.util.find_spec(name.partition(".")[0]) if name else None
    return next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
