"""How ranks start in new interpreters. The keeper imports this, so it must not import paddle."""

from __future__ import annotations

import sys

from harness.worker.order import Order

RANK_VARIABLE = "PADDLE_TRAINER_ID"


def command(order: Order) -> list[str]:
    """The script to run, and its arguments, follow this. The launcher takes free ports, so cells run side by side."""
    return [
        *(sys.executable, "-m", "paddle.distributed.launch", "--nnodes=1", f"--nproc_per_node={order.processes}"),
        *("--host=127.0.0.1", f"--log_dir={order.logs / 'launcher'}"),
    ]
