"""The guards' view of a torch model, under any engine."""

from __future__ import annotations

import functools
import math
import zlib
from typing import Any, Mapping

import torch

from harness.worker.guards.batches import Reader
from harness.worker.guards.probe import Fact, Probe, Values
from harness.worker.torch import adapter, observe

_SAMPLED_VALUES = 1024
_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def thinned(tensor: Any, count: int = _SAMPLED_VALUES) -> Any:
    """Values from all over it. The stride is odd, or it would stay in one column."""
    flat = tensor.detach().reshape(-1)
    return flat[:: max(flat.numel() // count, 1) | 1].cpu()


def fingerprint(tensor: Any) -> tuple[int, int]:
    """The sum of the bits sees a change anywhere, and the checksum of a sample one that cancels out in that sum."""
    bits = tensor.detach().reshape(-1).view(_SAME_SIZE[tensor.element_size()])
    return int(bits.sum(dtype=bits.dtype)), zlib.crc32(thinned(bits).numpy().tobytes())


class TorchProbe(Probe):
    def __init__(self, trainer: Any, keep_weights_finite: bool) -> None:
        self._trainer, arguments = trainer, trainer.args
        self.parameters = dict(trainer.model.named_parameters())
        self.reader = _reader(trainer)
        self.rows_per_step = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
        self.is_replicated = observe.engine(trainer.model_wrapped)["parallel"] not in ("fsdp", "zero3")
        self.is_adaptive = not any("momentum" in group for group in trainer.optimizer.param_groups)
        self.has_master_weights = trainer.is_deepspeed_enabled
        self._can_gather = adapter.can_gather(trainer.model)
        self._squares: dict[str, Any] = {}
        self._hooks = []
        if trainer.is_deepspeed_enabled:  # it takes each gradient away during the backward pass
            trained = ((name, each) for name, each in self.parameters.items() if each.requires_grad)
            self._hooks = [each.register_hook(functools.partial(self._catch, name)) for name, each in trained]
        self._keep_finite = keep_weights_finite and self.scale() is None

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def gather(self, fact: Fact) -> list[Fact]:
        if not torch.distributed.is_initialized() or torch.distributed.get_world_size() == 1:
            return [fact]
        facts = [fact] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(facts, fact)
        return facts

    def arrays(self, inputs: Any) -> dict[str, Any]:
        found = {}
        for name, value in inputs.items() if isinstance(inputs, Mapping) else ():
            if isinstance(value, torch.Tensor) and value.ndim and value.numel():
                if value.is_floating_point() and value.ndim > 2:
                    value = value.flatten(1)[:, :: max(value[0].numel() // _SAMPLED_VALUES, 1) | 1]
                found[name] = (value.float() if value.is_floating_point() else value).detach().cpu().numpy().copy()
        return found

    def trains(self, parameter: Any) -> bool:
        return parameter.requires_grad

    def values(self, parameter: Any) -> Values:
        local = adapter.local_values(parameter)
        resolution = 0.0
        if parameter.requires_grad and local.numel():
            sizes = thinned(local, 64).float().abs()
            resolution = float(sizes.kthvalue(len(sizes) // 10 + 1).values) * torch.finfo(local.dtype).eps
        return Values((str(local.dtype), local.numel()), fingerprint(local), resolution, local.element_size() == 2)

    def is_finite(self, parameter: Any) -> bool:
        return bool(torch.isfinite(adapter.local_values(parameter)).all())

    def some_values(self, parameter: Any) -> list[float]:
        return thinned(adapter.whole_values(parameter), 4).tolist() if self._can_gather else []

    def gradients(self) -> dict[str, float]:
        squares, self._squares = self._squares, {}
        if not self._hooks:
            squares = {name: _mean_square(each.grad) for name, each in self.parameters.items() if each.grad is not None}
        if not squares:
            return {}
        device, scale = self._trainer.args.device, self.scale() or 1.0
        values = torch.stack([each.to(device) for each in squares.values()]).tolist()  # one wait for the device
        return {name: math.sqrt(value) / scale for name, value in zip(squares, values)}

    def clear_gradients(self) -> None:
        for parameter in () if self._hooks else self.parameters.values():
            if parameter.grad is not None:
                parameter.grad.zero_()

    def scale(self) -> float | None:
        trainer = self._trainer
        if trainer.is_deepspeed_enabled:
            return adapter.deepspeed_loss_scale(trainer.model_wrapped)
        scaler = trainer.accelerator.scaler
        return scaler.get_scale() if scaler is not None and scaler.is_enabled() else None

    def _catch(self, name: str, gradient: Any) -> Any:
        self._squares[name] = self._squares.get(name, 0) + _mean_square(gradient)
        # DeepSpeed updates the weights before `clear_gradients` could be called.
        return gradient.nan_to_num(0, 0, 0) if self._keep_finite else None


def _mean_square(gradient: Any) -> Any:
    local = adapter.local_values(gradient.coalesce().values() if gradient.is_sparse else gradient)
    wide = torch.promote_types(local.dtype, torch.float32)
    return torch.linalg.vector_norm(local.detach(), dtype=wide).double().square() / max(local.numel(), 1)


def _reader(trainer: Any) -> Reader:
    model = trainer.model
    config = getattr(model, "config", None)
    tokenizer = getattr(trainer, "processing_class", None) or getattr(trainer.data_collator, "tokenizer", None)
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)

    def tokens(name: str) -> list[int]:
        found = [getattr(source, name, None) for source in (tokenizer, config)]
        return [token for each in found for token in (each if isinstance(each, list) else [each]) if token is not None]

    generates = hasattr(model, "can_generate") and model.can_generate()
    is_causal = generates and not getattr(config, "is_encoder_decoder", False)
    is_causal = is_causal and not any("MaskedLM" in type(module).__name__ for module in model.modules())
    ends = tokens("eos_token_id")
    return Reader(trainer.label_names or (), is_causal, [*tokens("pad_token_id"), *ends], ends)


def chance_in(model: Any) -> str | None:
    """What makes a row's loss depend on the rows beside it."""
    if any("BatchNorm" in type(module).__name__ and module.training for module in model.modules()):
        return "the model has batch normalization"
    if getattr(getattr(model, "config", None), "output_router_logits", False):
        return "the router's loss is taken over each micro-batch"
    return None


def random_state(device: Any) -> bytes:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return b"".join(state.numpy().tobytes() for state in states)
