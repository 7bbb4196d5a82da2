"""The warm parent: imports a stack once, then forks a keeper for each cell."""

from __future__ import annotations

import array
import gc
import importlib
import os
import signal
import socket

from harness.worker import machine
from harness.worker.keeper import Lifeline
from harness.worker.order import Order

_LONGEST_PATH = 8192


def serve(control: socket.socket, preload: list[str]) -> tuple[Order, Lifeline]:
    """Returns in each forked keeper, with its order and lifeline. The parent exits when the controller hangs up."""
    for module in preload:
        importlib.import_module(module)
    machine.versions()
    # Or each rank's collector would walk, and so copy, every page of the imports.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        descriptors = array.array("i")
        path, rights, _, _ = control.recvmsg(_LONGEST_PATH, socket.CMSG_LEN(descriptors.itemsize))
        if not path:
            os._exit(0)
        descriptors.frombytes(rights[0][2])
        os.set_inheritable(descriptors[0], False)
        lifeline = Lifeline(descriptors[0], descriptors[0])
        if os.fork() == 0:
            control.close()
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return Order.read(os.fsdecode(path)), lifeline
        lifeline.close()
