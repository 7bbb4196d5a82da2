"""The loss of a causal language model, a few columns of logits at a time.

torch's own `linear_cross_entropy` does the same, but gives a 16-bit model a 16-bit loss.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import torch

from harness.job.torch.lean.products import product

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from transformers.utils import ModelOutput

# A CPU wants them to stay in its cache, and a GPU wants few calls.
_LOGITS_ON_A_CPU, _LOGITS_ON_A_GPU = 2**20, 2**25
_FEWEST_TOKENS = 1024


def fuse_loss(model: PreTrainedModel) -> None:
    """From here on, a training step that is given labels returns no logits. Only a frozen, plain head changes."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    head = inner.get_output_embeddings()
    is_plain = type(head) is torch.nn.Linear and head.bias is None and not head.weight.requires_grad
    is_causal = getattr(getattr(inner, "loss_function", None), "__name__", "") == "ForCausalLMLoss"
    if is_plain and is_causal and _takes_loss_of_head(model, inner, head):
        _Deferral(model, inner, head)


def _takes_loss_of_head(model: PreTrainedModel, inner: PreTrainedModel, head: torch.nn.Linear) -> bool:
    """Some models cap or scale the head's output first."""
    seen, usual = [], inner.loss_function

    def record(logits: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        seen.append(logits)
        return logits.sum()

    inner.loss_function = record
    tokens = torch.zeros(1, 2, dtype=torch.long, device=head.weight.device)
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, inner, "loss_function", usual)
        stack.callback(head.register_forward_hook(lambda _, __, logits: seen.append(logits)).remove)
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(getattr(model, "disable_adapter", contextlib.nullcontext)())
        model(input_ids=tokens, labels=tokens)
    return len(seen) == 2 and seen[0] is seen[1]


class _Deferral:
    """In a training step the head passes its input on, and the loss function applies it."""

    def __init__(self, model: PreTrainedModel, inner: PreTrainedModel, head: Any) -> None:
        self._head, self._usual_head, self._usual_loss = head, head.forward, inner.loss_function
        self._is_on = False
        head.forward, inner.loss_function = self._forward, self._loss
        model.register_forward_pre_hook(self._before, with_kwargs=True)
        model.register_forward_hook(self._after, always_call=True)

    def _before(self, model: PreTrainedModel, _arguments: object, keywords: dict[str, Any]) -> None:
        is_training = model.training and torch.is_grad_enabled() and not self._head.weight.requires_grad
        self._is_on = is_training and keywords.get("labels") is not None and keywords.get("return_dict") is not False

    def _after(self, _model: PreTrainedModel, _arguments: object, output: ModelOutput | None) -> None:
        if self._is_on and output is not None:
            output["logits"] = None
        self._is_on = False

    def _forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden if self._is_on else self._usual_head(hidden)

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor, *arguments: object, **keywords: Any) -> torch.Tensor:
        if not self._is_on:
            return self._usual_loss(logits, labels, *arguments, **keywords)
        ignored, weight = keywords.get("ignore_index", -100), self._head.weight
        targets = keywords.get("shift_labels")
        targets = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignored) if targets is None else targets
        counted = targets != ignored
        if torch.is_autocast_enabled(logits.device.type):
            weight = weight.to(torch.get_autocast_dtype(logits.device.type))
        total = _CrossEntropy.apply(logits[counted], weight, targets[counted])
        count = keywords.get("num_items_in_batch")
        return total / (counted.sum() if count is None else count)


class _CrossEntropy(torch.autograd.Function):
    """The sum over rows, and its gradient, in one pass over the vocabulary: a softmax with a running maximum."""

    @staticmethod
    def forward(context: Any, hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        width = max((_LOGITS_ON_A_CPU if hidden.is_cpu else _LOGITS_ON_A_GPU) // max(len(hidden), 1), _FEWEST_TOKENS)
        rows, right = hidden.to(weight.dtype), weight.index_select(0, targets).float()
        # Of each row: the target's logit, the largest logit, and the other tokens' sums, scaled by that largest.
        chosen, others, pull = right.new_zeros(len(rows), 1), right.new_zeros(len(rows), 1), torch.zeros_like(right)
        most = torch.full_like(chosen, -torch.inf)
        for start in range(0, len(weight), width):
            block, wanted = weight[start : start + width], targets[:, None] - start
            place = wanted.clamp(0, len(block) - 1)
            logits = product(rows, block).float()
            before, most = most, torch.maximum(most, logits.amax(1, keepdim=True))
            found = logits.gather(1, place)
            chosen = torch.where(place == wanted, found, chosen)
            # The target stays out of the sums. In 16 bits, taking it out afterwards would leave only rounding.
            logits.scatter_(1, place, found.masked_fill(place == wanted, -torch.inf)).sub_(most).exp_()
            shrink = (before - most).exp_()
            others.mul_(shrink).add_(logits.sum(1, keepdim=True))
            pull.mul_(shrink).add_(product(logits.to(weight.dtype), block.t()))
        whole = others + (chosen - most).exp()
        context.save_for_backward(pull.sub_(right * others).div_(whole))
        return (whole.log() + (most - chosen)).sum()

    @staticmethod
    def backward(context: Any, scale: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.saved_tensors[0] * scale, None, None
