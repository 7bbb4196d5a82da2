"""How ranks start in new interpreters. The keeper imports this, so it must not import torch."""

from __future__ import annotations

import os
import sys

from harness.protocol.spec import CellSpec

RANK_VARIABLE = "RANK"


def command(spec: CellSpec) -> list[str]:
    """The script to run, and its arguments, follow this."""
    if spec.nodes == 1:
        # Through a file, and with no store for the ranks: torch's TCP store listens on every address.
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        meeting = ["--rdzv_backend=c10d", "--rdzv_conf=store_type=file", f"--rdzv_endpoint={spec.scratch / 'agent'}"]
        meeting.append("--local_addr=127.0.0.1")
    else:
        host, port = spec.first_node
        meeting = [f"--node_rank={spec.node}", f"--master_addr={host}", f"--master_port={port}"]
    size = [f"--nnodes={spec.nodes}", f"--nproc_per_node={len(spec.own_ranks)}"]
    return [sys.executable, "-m", "torch.distributed.run", *size, *meeting, "--monitor_interval=0.1"]
