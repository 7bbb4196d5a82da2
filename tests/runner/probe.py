"""The job of a scenario that goes wrong in the way that its config names."""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import time

import psutil
import torch
import transformers

from harness.job import InputError
from harness.job.torch import Trainer, load_pretrained, observe, training_arguments, wait_for_ranks


def main(job):
    model = torch.nn.Linear(2, 2)
    with observe(job, model):
        model(torch.ones(2))
    wait_for_ranks()
    job.phase("train")
    globals()[job.config.fault](job)


def none(job):
    job.record(modules=[name for name in ("hydra", "omegaconf", "msgspec") if name in sys.modules])
    job.record(
        listening=sorted({each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"})
    )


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


def load_foreign(job):
    """A model's folder with code in it twice: as a module that its config names, and in the pickle of its weights."""
    folder = job.scratch / f"model{job.rank}"
    transformers.LlamaConfig(hidden_size=8, num_attention_heads=1, num_hidden_layers=0).save_pretrained(folder)
    torch.save({"weight": MakesFolder(job.out / "ran")}, folder / "pytorch_model.bin")
    refusals = [refusal(job, transformers.AutoModelForCausalLM, folder)]
    (folder / "own.py").write_text(f"import os\nos.mkdir({str(job.out / 'ran')!r})\n")
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    job.record(refusals=[*refusals, refusal(job, transformers.AutoConfig, folder)])


def refusal(job, loader, folder):
    try:
        load_pretrained(job, loader, folder)
    except InputError as error:
        return str(error)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Line(torch.nn.Linear):
    def forward(self, x):
        return {"loss": (super().forward(x) - 5).square().mean()}


def killed_in_save(job):
    """The second save is killed after it has written the weights, when it asks for the optimizer's state."""
    model = Line(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def kill(_):
        if (job.out / "checkpoints/checkpoint-2").exists() and not job.resume:
            os.kill(os.getpid(), signal.SIGKILL)

    optimizer.register_state_dict_pre_hook(kill)
    rows = [{"x": torch.tensor([1.0, row])} for row in range(3)]
    arguments = training_arguments(job, max_steps=3, save_steps=1)
    Trainer(job, model=model, args=arguments, train_dataset=rows, optimizers=(optimizer, None)).train()


def stay(job):
    leave_child(job)
    hold_the_gil(job)
