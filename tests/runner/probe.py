"""The job of a scenario that goes wrong in the way that its config names."""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import time

import torch

from harness.job.torch import observe, wait_for_ranks


def main(job):
    model = torch.nn.Linear(2, 2)
    with observe(job, model):
        model(torch.ones(2))
    wait_for_ranks()
    job.phase("train")
    globals()[job.config.fault](job)


def none(job):
    job.record(modules=[name for name in ("hydra", "omegaconf", "msgspec") if name in sys.modules])


def slow(job):
    for step in range(8):
        time.sleep(0.5)
        job.progress(step + 1, 8)


def deadlock(job):
    if job.is_main:
        torch.distributed.all_reduce(torch.ones(1))
    hold_the_gil(job)


def hold_the_gil(job):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        ctypes.PyDLL(None).sleep(1000)


def segfault(job):
    if not job.is_main:
        ctypes.string_at(0)
    wait_for_ranks()


def raises(job):
    if not job.is_main:
        torch.ones(2) @ torch.ones(3)
    wait_for_ranks()


def abort_at_exit(job):
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(64))
    atexit.register(libc.free, ctypes.c_void_p(block.value + 1))


def skip_exit(job):
    os._exit(0)


def leave_child(job):
    child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    (job.out / f"pids{job.rank}.partial").write_text(f"{os.getpid()} {os.getppid()} {child.pid}")
    (job.out / f"pids{job.rank}.partial").rename(job.out / f"pids{job.rank}")


def stay(job):
    leave_child(job)
    hold_the_gil(job)
