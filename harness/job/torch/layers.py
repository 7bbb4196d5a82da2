"""Checks the names of the layers that a user wants to adapt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch.nn import Linear, Module
from transformers.pytorch_utils import Conv1D

from harness.errors import InputError, suggest

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def lora_targets(model: PreTrainedModel, given: list[str]) -> list[str]:
    """The layers that `lora.targets` stands for. Older releases of peft do not know `all-linear`."""
    if not given:
        raise InputError("lora.targets is empty. Name the layers to adapt, or all-linear.")
    if given != ["all-linear"]:
        check_layers(model, "lora.targets", given)
        return given
    head = model.get_output_embeddings()
    linear = (
        name for name, layer in model.named_modules() if isinstance(layer, (Linear, Conv1D)) and layer is not head
    )
    return sorted({name.split(".")[-1] for name in linear})


def check_layers(model: Module, key: str, given: list[str]) -> None:
    """peft ignores a name that matches nothing, as long as another one matches."""
    modules = [name for name, _ in model.named_modules()]
    for name in map(str, given):
        if not any(module == name or module.endswith(f".{name}") for module in modules):
            known = sorted({module.split(".")[-1] for module in modules if module and not module[-1].isdigit()})
            raise InputError(
                f'{key}: the model has no layer "{name}".{suggest(name, known)} It has: {", ".join(known)}.'
            )
