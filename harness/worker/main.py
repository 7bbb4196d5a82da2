"""The worker's entry. Standard input is the socket to the controller.

warm MODULE...   import these, then serve cells
cold ORDER       run one cell
rank ORDER       be one rank of a cell, under the framework's launcher
"""

from __future__ import annotations

import os
import socket
import sys
from typing import NoReturn

from harness.worker import keeper, warm
from harness.worker.order import Order
from harness.worker.rank import run_rank


def main() -> NoReturn:
    script, role, *arguments = sys.argv
    if role == "warm":
        order, lifeline = warm.serve(_controller(), arguments)
        rank = keeper.keep(order, lifeline)
    elif role == "cold":
        order = Order.read(arguments[0])
        rank = keeper.keep(order, _controller(), _launcher(order, script) if order.processes > 1 else None)
    else:
        order = Order.read(arguments[0])
        rank = keeper.attend(order, int(os.environ["RANK"]))
    sys.exit(run_rank(order, rank))


def _controller() -> socket.socket:
    return socket.socket(fileno=os.dup(0))


def _launcher(order: Order, script: str) -> list[str]:
    # Port 0 takes a free one, so that cells run side by side.
    return [
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=1", f"--nproc_per_node={order.processes}"),
        *("--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--rdzv_conf=is_host=true", "--local_addr=127.0.0.1"),
        *("--monitor_interval=0.1", script, "rank", str(order.path)),
    ]
