"""Starts numpy's OpenBLAS threads as a larger machine would, on a heap that is laid out for the bug to show.

glibc gives each thread a table, which its bug later overruns. Whether anything notices depends on what lies behind the
table, and so on every import before it. Here each table gets a gap before a Python object that lives until exit.
Nothing here writes out of bounds: with the same patch, a glibc that has the fix exits cleanly.
"""

from __future__ import annotations

import ctypes
import importlib
import os

TABLE_BYTES = 320  # 16 for each of 4 libraries with thread-local storage, 14 spare slots and 2 of bookkeeping
OBJECT_BYTES = 600  # Python takes anything over 512 from malloc
ROUNDS, GAPS = 8192, 64

_until_exit = [b""] * ROUNDS


def before_imports() -> None:
    # OpenBLAS starts no more threads than there are cores. Starting with none makes all machines alike.
    threads = int(os.environ["OPENBLAS_NUM_THREADS"])
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    importlib.import_module("numpy")
    (blas,) = importlib.import_module("threadpoolctl").ThreadpoolController().select(user_api="blas").lib_controllers
    _leave_gaps_for_tables()
    blas.set_num_threads(threads)


def _leave_gaps_for_tables() -> None:
    """The first rounds fill the heap's old gaps. The last lie in a row, and give their places back."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    places = [0] * ROUNDS
    for index in range(ROUNDS):
        places[index], _until_exit[index] = libc.malloc(TABLE_BYTES), bytes(OBJECT_BYTES)
    for index in range(ROUNDS - GAPS, ROUNDS):
        libc.free(places[index])
