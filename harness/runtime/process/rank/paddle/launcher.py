"""How ranks start in new interpreters. The keeper imports this, so it must not import paddle."""

from __future__ import annotations

import os
import socket
import sys

from harness.protocol.spec import CellSpec

RANK_VARIABLE = "PADDLE_TRAINER_ID"


def command(spec: CellSpec) -> list[str]:
    """The script to run, and its arguments, follow this. The launcher takes free ports, so cells run side by side."""
    _prepare_variables(spec)
    options = [f"--nnodes={spec.nodes}", f"--nproc_per_node={len(spec.own_ranks)}"]
    options.append(f"--log_dir={spec.logs / f'paddle{spec.node}'}")
    address = "127.0.0.1"
    if spec.nodes > 1:
        host, port = spec.first_node
        address = socket.gethostbyname(host)
        options += [f"--master={address}:{port}", f"--rank={spec.node}"]
    if spec.is_on_loopback or spec.node == 0:
        options.append(f"--host={address}")  # a launcher serves the master's address only if that is its own
    return [sys.executable, "-m", "paddle.distributed.launch", *options]


def _prepare_variables(spec: CellSpec) -> None:
    if spec.device == "cpu":
        # The launcher reads the empty list as one GPU, and wants one for each rank. -1 names none.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(["-1"] * spec.processes)
    for name in {"http_proxy", "https_proxy"} & os.environ.keys():
        # It drops these, and the ranks may have a model to download.
        os.environ.setdefault(name.upper(), os.environ[name])
