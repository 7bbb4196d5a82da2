"""Gives numpy's OpenBLAS the threads that it would start on a larger machine. By itself it stops at the core count."""

from __future__ import annotations

import importlib
import os


def before_imports() -> None:
    importlib.import_module("numpy")
    from threadpoolctl import threadpool_limits

    threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]), "blas")
