"""How ranks start in new interpreters. The keeper imports this, so it must not import paddle."""

from __future__ import annotations

import os
import sys

from harness.worker.order import Order

RANK_VARIABLE = "PADDLE_TRAINER_ID"


def command(order: Order) -> list[str]:
    """The script to run, and its arguments, follow this. The launcher takes free ports, so cells run side by side."""
    _prepare_variables(order)
    return [
        *(sys.executable, "-m", "paddle.distributed.launch", "--nnodes=1", f"--nproc_per_node={order.processes}"),
        *("--host=127.0.0.1", f"--log_dir={order.logs / 'launcher'}"),
    ]


def _prepare_variables(order: Order) -> None:
    if order.device == "cpu":
        # The launcher reads the empty list as one GPU, and wants one for each rank. -1 names none.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(["-1"] * order.processes)
    for name in {"http_proxy", "https_proxy"} & os.environ.keys():
        # It drops these, and the ranks may have a model to download.
        os.environ.setdefault(name.upper(), os.environ[name])
