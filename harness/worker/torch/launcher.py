"""How ranks start in new interpreters. The keeper imports this, so it must not import torch."""

from __future__ import annotations

import sys

from harness.worker.order import Order

RANK_VARIABLE = "RANK"


def command(order: Order) -> list[str]:
    """The script to run, and its arguments, follow this. Port 0 takes a free one, so that cells run side by side."""
    return [
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=1", f"--nproc_per_node={order.processes}"),
        *("--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--rdzv_conf=is_host=true", "--local_addr=127.0.0.1"),
        "--monitor_interval=0.1",
    ]
