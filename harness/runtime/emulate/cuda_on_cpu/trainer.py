"""Gives each option of a Trainer that needs a GPU its nearest form on a CPU."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Callable

from harness.errors import Unsupported
from harness.runtime.emulate.cuda_on_cpu.kernels import TF32
from harness.runtime.emulate.cuda_on_cpu.record import Record
from harness.runtime.instrument.registry import around, bound

if TYPE_CHECKING:
    from transformers import PreTrainedModel, TrainingArguments

_NEEDS_GPU = re.compile(r"(paged_)?(adamw|lion|ademamix|rmsprop)(_bnb|_torch)?(_\d+bit)?|adamw_apex_fused")
_PLAIN = ("adamw_torch", "rmsprop")
_LIGER = "Liger's kernels are left out, so a fault of theirs cannot show."


def install_in_arguments(record: Record) -> None:
    def post_init(usual: Callable[..., None], arguments: TrainingArguments) -> None:
        _replace_options(record, arguments)
        usual(arguments)

    around(sys.modules["transformers.training_args"].TrainingArguments, "__post_init__", post_init)


def install(record: Record) -> None:
    def make(usual: Callable[..., None], *arguments: object, **keywords: object) -> None:
        given = bound(usual, *arguments, **keywords).arguments
        if given.get("args") is not None:  # the script may have changed them since it made them
            _replace_options(record, given["args"])
        _require_adapter(given.get("model"))
        usual(*arguments, **keywords)

    around(sys.modules["transformers.trainer"].Trainer, "__init__", make)


def _replace_options(record: Record, arguments: TrainingArguments) -> None:
    import torch

    if arguments.tf32:
        record.change("tf32", True, None, TF32)
        arguments.tf32 = None
    if getattr(arguments, "use_liger_kernel", False):
        record.change("use_liger_kernel", True, False, _LIGER)
        arguments.use_liger_kernel = False
    name = getattr(arguments.optim, "value", arguments.optim)
    known = {each.value: each for each in sys.modules["transformers.training_args"].OptimizerNames}
    is_fused_too_early = name == "adamw_torch_fused" and torch.__version__ < "2.4"
    if name in known and name not in _PLAIN and (_NEEDS_GPU.fullmatch(name) or is_fused_too_early):
        plain = "rmsprop" if name.startswith("rmsprop") else "adamw_torch"
        record.change("optim", name, plain, f"The optimizer is {plain}, so a fault of {name} cannot show.")
        arguments.optim = known[plain]


def _require_adapter(model: PreTrainedModel) -> None:
    """Trainer refuses a quantized model that has none. It cannot tell that this one stands for such a model."""
    is_quantized = getattr(model, "is_loaded_in_4bit", False) or getattr(model, "is_loaded_in_8bit", False)
    if is_quantized and not getattr(model, "peft_config", None):
        raise Unsupported(
            "The script gives Trainer a quantized model with no adapter, which Trainer refuses on a GPU. "
            "Add an adapter, or load the model unquantized."
        )
