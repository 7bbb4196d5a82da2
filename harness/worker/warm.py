"""The warm parent: imports a stack once, then forks a keeper for each cell."""

from __future__ import annotations

import array
import ctypes
import gc
import os
import signal
import socket
import sys

from harness.worker import machine
from harness.worker.imports import import_quickly
from harness.worker.keeper import Lifeline
from harness.worker.order import Order

_LONGEST_PATH = 8192


def serve(control: socket.socket, preload: list[str]) -> tuple[Order, Lifeline]:
    """Returns in each forked keeper, with its order and lifeline. The parent exits when the controller hangs up."""
    for module in preload:
        import_quickly(module)
        # Or each rank's collector would walk, and so copy, every page of the imports.
        gc.freeze()
    machine.versions()
    _keep_imports_alive()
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


def _keep_imports_alive() -> None:
    """A rank then frees only what its job has made. Freeing the imports too is a third of a tiny cell."""
    contents = [dict(vars(module)) for module in list(sys.modules.values()) if isinstance(module, type(sys))]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(contents))
