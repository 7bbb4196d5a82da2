"""What the script has asked of a GPU so far, and who is asking now."""

from __future__ import annotations

import sys
from types import FrameType

from harness.protocol import events
from harness.runtime.process.rank.context import Job
from harness.runtime.watch.lines import is_library

# Our own wrappers, deprecation notices, and those of torch's classes that only call their base.
_BETWEEN = (
    *(
        "harness.runtime.emulate.cuda_on_cpu.",
        "harness.runtime.instrument.",
        "typing_extensions",
        "warnings",
        "_py_warnings",
    ),
    *("harness.runtime.process.rank.torch.trial", "torch.cuda.amp.", "torch.distributed.fsdp.sharded_grad_scaler"),
)
_DEVICE = (
    "The script's CUDA device is the CPU, so a tensor on the wrong device, "
    "a lack of GPU memory or a fault of a CUDA kernel cannot show."
)
# The installed packages that could not go on without a GPU. From then on they are answered as the script is.
insisting: set[str] = set()


class Record:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.uses_cuda = self.uses_nccl = self._has_chosen = False
        self._said: set[tuple[str, str]] = set()

    def change(self, what: str, old: object, new: object, warning: str | None = None) -> None:
        """Once, since a loop meets the same thing at every step."""
        if not is_compiling() and (what, repr(old)) not in self._said:
            self._said.add((what, repr(old)))
            self.job.change(what, old, new, warning)

    def chose_cpu(self) -> None:
        if not self._has_chosen:
            self._has_chosen = True
            self.job.events.emit(events.ChoseCpu())

    def device(self) -> None:
        if not (is_compiling() or self.uses_cuda):
            self.uses_cuda = True
            self.change("device", "cuda", "cpu", _DEVICE)


def is_compiling() -> bool:
    """torch.compile can follow neither a write to the events nor a look at the stack."""
    import torch

    return hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling") and torch.compiler.is_compiling()


def caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_BETWEEN):
        frame = frame.f_back
    return frame


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_script_calling() -> bool:
    if is_compiling():
        return False
    frame = caller()
    return not is_library(frame.f_code.co_filename) or package_of(frame) in insisting
