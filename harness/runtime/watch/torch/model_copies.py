"""Calls a model on a throwaway copy of the job. The live model is never touched."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any, Callable, Iterable, TypeVar

import torch

from harness.runtime.integrations.torch import tensors as adapter
from harness.runtime.integrations.torch.modules import Operations
from harness.runtime.watch import copies
from harness.runtime.watch.copies import Refused

Value = TypeVar("Value")
_BETWEEN_RANKS = re.compile("c10d|deepspeed|symm_mem|_dtensor")
_SHARDED = re.compile(r"Fully_?Sharded|FSDP|transformer_engine|megatron|deepspeed\.", re.IGNORECASE)


def require_copyable(model: Any, inputs: Iterable[Any]) -> None:
    kinds, own = {type(each) for each in model.modules()}, [*model.parameters(), *model.buffers()]
    if adapter.is_sharded(model) or any(_SHARDED.search(f"{each.__module__}.{each.__name__}") for each in kinds):
        raise Refused("the model is sharded")
    if any(each.is_meta or torch.nn.parameter.is_lazy(each) for each in own):
        raise Refused("some of the model's weights are not there")
    if any(each.device.type != "cpu" for each in (*own, *inputs)):
        raise Refused("a copy of the job cannot use its GPU. `harness matrix` runs this experiment on the CPU")
    if not hasattr(torch, "compile") and torch.distributed.is_initialized():
        raise Refused("a torch before 2.0 does not show whether the model's call involves the other ranks")
    is_compiled = any(each.__name__ == "OptimizedModule" for each in kinds)
    if is_compiled and not hasattr(getattr(torch, "compiler", None), "set_stance"):
        raise Refused("a torch before 2.6 would compile the model's layers again")


def run(function: Callable[[], Value]) -> Value:
    """Each run starts from the same state, and draws the same numbers."""

    def in_copy() -> Value:
        torch.set_num_threads(1)  # the others are not copied
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if "torch._dynamo" in sys.modules and hasattr(getattr(torch, "compiler", None), "set_stance"):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                stack.enter_context(Operations(_refuse_collectives))
            return function()

    return copies.run(in_copy)


def _refuse_collectives(operation: str) -> None:
    if not operation.startswith("aten::") and _BETWEEN_RANKS.search(operation):
        raise Refused("the model's call involves the other ranks")
