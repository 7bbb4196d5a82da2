"""The entry of all that runs in a stack. Standard input and output lead to the controller.

warm MODULE...   import these, then serve cells
cold SPEC       run one cell
rank SPEC       be one rank of a cell, under the framework's launcher
"""

from __future__ import annotations

import importlib
import os
import socket
import sys
from types import ModuleType
from typing import NoReturn

from harness.protocol.spec import CellSpec
from harness.runtime.process.rank.run import run_rank
from harness.runtime.process.supervise import keeper, warm


def main() -> NoReturn:
    script, role, *arguments = sys.argv
    if role == "warm":
        request, lifeline = warm.serve(socket.socket(fileno=os.dup(0)), arguments)
        spec = CellSpec.read(request.spec)
        rank = keeper.assist(spec, lifeline, request.rank) if request.rank else keeper.keep(spec, lifeline)
    elif role == "cold":
        spec = CellSpec.read(arguments[0])
        command = [*_launcher(spec).command(spec), script, "rank", str(spec.path)] if spec.processes > 1 else None
        rank = keeper.keep(spec, keeper.Lifeline(os.dup(0), os.dup(1)), command)
    else:
        spec = CellSpec.read(arguments[0])
        rank = int(os.environ[_launcher(spec).RANK_VARIABLE])
        if spec.hash_seed_by_rank and os.environ["PYTHONHASHSEED"] != str(rank):  # it is read as Python starts
            os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "PYTHONHASHSEED": str(rank)})
        keeper.attend(spec, rank)
    sys.exit(run_rank(spec, rank))


def _launcher(spec: CellSpec) -> ModuleType:
    return importlib.import_module(f"harness.runtime.process.rank.{spec.framework}.launcher")
