"""How ranks start in new interpreters. The keeper imports this, so it must not import paddle."""

from __future__ import annotations

import os
import socket
import sys

from harness.worker.order import Order

RANK_VARIABLE = "PADDLE_TRAINER_ID"


def command(order: Order) -> list[str]:
    """The script to run, and its arguments, follow this. The launcher takes free ports, so cells run side by side."""
    _prepare_variables(order)
    options = [f"--nnodes={order.nodes}", f"--nproc_per_node={len(order.own_ranks)}"]
    options.append(f"--log_dir={order.logs / f'paddle{order.node}'}")
    address = "127.0.0.1"
    if order.nodes > 1:
        host, port = order.first_node
        address = socket.gethostbyname(host)
        options += [f"--master={address}:{port}", f"--rank={order.node}"]
    if order.is_on_loopback or order.node == 0:
        options.append(f"--host={address}")  # a launcher serves the master's address only if that is its own
    return [sys.executable, "-m", "paddle.distributed.launch", *options]


def _prepare_variables(order: Order) -> None:
    if order.device == "cpu":
        # The launcher reads the empty list as one GPU, and wants one for each rank. -1 names none.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(["-1"] * order.processes)
    for name in {"http_proxy", "https_proxy"} & os.environ.keys():
        # It drops these, and the ranks may have a model to download.
        os.environ.setdefault(name.upper(), os.environ[name])
