"""Every reach into the private parts of Paddle and paddlenlp.

tests/integrations/test_paddle.py shows for each that the library still needs it, and that it works.
tests/cli/test_alone.py does so for the threads, and tests/runner/test_ports.py for the store.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import socket
import threading
import traceback
from typing import Callable

from paddle.base import core, libpaddle
from paddlenlp.trainer import Trainer, TrainingArguments
from paddlenlp.utils import downloader

from harness.runtime.instrument.registry import around, assign

# In C++, phi::distributed::detail::MasterDaemon: the server of Paddle's store.
_SERVER = "_ZN3phi11distributed6detail12MasterDaemon"
_START_THREAD = "_ZN3phi11distributed6detail12DaemonThread5startEv"
_STORE_SECONDS = 900


class _UniquePointer(ctypes.Structure):
    """Padded, so that ctypes has it returned through memory, as C++ does with any class that has a destructor."""

    _fields_ = [("target", ctypes.c_void_p), ("padding", ctypes.c_void_p * 3)]


def report_no_downloads() -> None:
    """paddlenlp tells its makers of a process's first download, and has no setting for it. This says that it has."""
    assign(downloader, "DOWNLOAD_CHECK", True)


def log_booleans_as_text() -> None:
    """VisualDL stores a boolean option in an integer field, which current protobuf refuses."""

    def sanitized(usual: Callable[..., dict[str, object]], arguments: TrainingArguments) -> dict[str, object]:
        return {key: str(value) if isinstance(value, bool) else value for key, value in usual(arguments).items()}

    around(TrainingArguments, "to_sanitized_dict", sanitized)


def save_checkpoint(trainer: Trainer) -> None:
    """Trainer has no public way to save one now. Asking through `control` would take another step first."""
    trainer._save_checkpoint(trainer.model_wrapped)


def use_threads(count: int) -> None:
    """The public way is a variable, which Paddle reads as it is imported."""
    core.set_num_threads(count)


@functools.lru_cache(maxsize=None)
def serve_store_on_loopback() -> bool:
    """For ranks that are all on this machine. Each calls this before it uses the store. False if this release cannot.

    Rank 0's store would listen on every address, and has no setting for that. But its server takes any socket.
    """
    library = ctypes.CDLL(libpaddle.__file__)
    is_recent = hasattr(library, f"{_SERVER}12createDaemonEiii")  # from Paddle 3 on, its thread is started apart
    create = getattr(library, f"{_SERVER}12createDaemonEiii" if is_recent else f"{_SERVER}5startEiii", None)
    if create is None or not hasattr(core, "create_or_get_global_tcp_store"):
        return False
    first = os.environ.get("PADDLE_MASTER") or os.environ["PADDLE_TRAINER_ENDPOINTS"].partition(",")[0]
    port = int(first.rpartition(":")[2])
    os.environ["PADDLE_MASTER"] = f"127.0.0.1:{port}"
    if int(os.environ["PADDLE_TRAINER_ID"]) == 0:
        create.restype = _UniquePointer
        listener, ranks = socket.create_server(("127.0.0.1", port)), int(os.environ["PADDLE_TRAINERS_NUM"])
        server, pid = ctypes.c_void_p(create(listener.detach(), ranks, _STORE_SECONDS).target), os.getpid()
        if is_recent:
            library[_START_THREAD](server)
        # Its thread must end before the library's own objects do.
        atexit.register(lambda: library[f"{_SERVER}D1Ev"](server) if os.getpid() == pid else None)
        os.environ["PADDLE_TRAINER_ID"] = "1"  # so that it joins as a client, and starts no second server
        launchers_store()
        os.environ["PADDLE_TRAINER_ID"] = "0"
    return True


def launchers_store() -> core.TCPStore:
    """The one through which `init_parallel_env` will meet. Nothing public reaches it before that."""
    return core.create_or_get_global_tcp_store()


def on_loader_failure(tell: Callable[[BaseException, str], None]) -> None:
    """When a dataset or a collator raises, DataLoader's thread ends, and the main thread waits for it forever."""

    def hook(usual: Callable[..., object], failure: threading.ExceptHookArgs) -> None:
        usual(failure)
        frames = traceback.extract_tb(failure.exc_traceback)
        if failure.exc_value and any(frame.name == "_thread_loop" for frame in frames):
            lines = traceback.format_exception(failure.exc_type, failure.exc_value, failure.exc_traceback)
            tell(failure.exc_value, "".join(lines))

    around(threading, "excepthook", hook)
