"""The worker's entry. Standard input and output lead to the controller.

warm MODULE...   import these, then serve cells
cold ORDER       run one cell
rank ORDER       be one rank of a cell, under the framework's launcher
"""

from __future__ import annotations

import importlib
import os
import socket
import sys
from types import ModuleType
from typing import NoReturn

from harness.worker import keeper, warm
from harness.worker.order import Order
from harness.worker.rank import run_rank


def main() -> NoReturn:
    script, role, *arguments = sys.argv
    if role == "warm":
        order, lifeline = warm.serve(socket.socket(fileno=os.dup(0)), arguments)
        rank = keeper.keep(order, lifeline)
    elif role == "cold":
        order = Order.read(arguments[0])
        command = [*_launcher(order).command(order), script, "rank", str(order.path)] if order.processes > 1 else None
        rank = keeper.keep(order, keeper.Lifeline(os.dup(0), os.dup(1)), command)
    else:
        order = Order.read(arguments[0])
        rank = keeper.attend(order, int(os.environ[_launcher(order).RANK_VARIABLE]))
    sys.exit(run_rank(order, rank))


def _launcher(order: Order) -> ModuleType:
    return importlib.import_module(f"harness.worker.{order.framework}.launcher")
