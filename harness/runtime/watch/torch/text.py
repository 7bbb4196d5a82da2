"""Finds the tokens in a model's call, their padding, and how the loss's targets line up with them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Iterator, NamedTuple, Sequence

import torch

from harness.runtime.watch.batches import NO_LABEL
from harness.runtime.watch.torch.calls import Call
from harness.runtime.watch.torch.loss_terms import Classes
from harness.runtime.watch.torch.probe import reader_of

# Whole numbers that go with the tokens.
BESIDE_TOKENS = re.compile(r"label|target|mask|^pos|position|type|segment|doc|seq(uence)?_id|^y$|edge|index|length")
_LAGS = (1, 0, 2, -1)
_FEWEST_MATCHES = 8


class Pads(NamedTuple):
    places: Any  # true where a row is padded
    token: int
    mask: str | None  # the input that marks them, in one way or the other
    is_declared: bool  # by that mask, or by the model


@dataclass
class Text:
    """Its tensors are on the host, and have the rows first."""

    name: str
    tokens: Any
    is_time_first: bool = False
    lag: int | None = None  # the target of position i is the token at i + lag
    targets: Any = None  # of each position
    classes: Classes | None = None
    is_alone: bool = True  # no other term of the loss has tokens for targets
    pads: Pads | None = None

    def turned(self, tensor: Any) -> Any:
        """Between the model's order of axes and ours."""
        return tensor.transpose(0, 1) if self.is_time_first else tensor


def special_tokens(kind: str, model: Any, tokenizer: Any = None) -> list[int]:
    found = [getattr(source, f"{kind}_token_id", None) for source in (tokenizer, getattr(model, "config", None))]
    if kind == "pad":
        found += [each.padding_idx for each in model.modules() if isinstance(each, torch.nn.Embedding)][:1]
    listed = (token for each in found for token in (each if isinstance(each, (list, tuple)) else [each]))
    return [token for token in listed if isinstance(token, int)]


def text_of(call: Call, terms: Sequence[Classes], tokenizer: Any) -> Text | None:
    """Of several inputs, that which the targets follow. An encoder's and a decoder's may both be given."""
    model = call.model()
    inputs = {
        name: each.cpu()
        for name, each in call.tensors.items()
        if each.ndim == 2 and each.dtype in (torch.int64, torch.int32) and min(each.shape) and not is_beside(name)
    }
    if model is None or not inputs:
        return None
    terms = terms or list(_from_labels(call, model))
    lined_up = [text for name, tokens in inputs.items() for term in terms for text in _lined_up(name, tokens, term)]
    if lined_up:
        text = min(lined_up, key=lambda each: _LAGS.index(each.lag or 0))
        assert text.classes
        rivals = [term for term in terms if term.classes == text.classes.classes and term is not text.classes]
        text.is_alone = all(torch.equal(term.values, text.classes.values) for term in rivals)
    else:
        name = "input_ids" if "input_ids" in inputs else next(iter(inputs))
        text = Text(name, inputs[name])
    text.pads = _pads(call, text, special_tokens("pad", model, tokenizer), special_tokens("eos", model, tokenizer))
    return text


def is_beside(name: str) -> bool:
    return bool(BESIDE_TOKENS.search(name))


def runs_at_edge(is_token: Any) -> Any:
    """Those that reach a row's end or, if more do so, its start."""
    at_start, at_end = is_token.long().cumprod(1).bool(), is_token.flip(1).long().cumprod(1).flip(1).bool()
    return at_start if at_start.sum() > at_end.sum() else at_end


def _from_labels(call: Call, model: Any) -> Iterator[Classes]:
    """A compiled or a fused loss keeps its targets to itself. A library's causal model shifts its labels by one."""
    labels = call.tensors.get("labels")
    is_of_library = any(type(each).__module__.startswith("transformers.models.") for each in model.modules())
    is_causal = is_of_library and reader_of(model).is_causal
    if is_causal and labels is not None and labels.ndim == 2 and "shift_labels" not in call.tensors:
        yield Classes(labels[:, 1:].flatten().long().cpu(), 0, True, ())


def _lined_up(name: str, given: Any, term: Classes) -> Iterator[Text]:
    for is_time_first in (False, True):
        tokens = given.t() if is_time_first else given
        rows, length = tokens.shape
        width, rest = divmod(len(term.values), rows)
        if rest or width not in (length, length - 1) or width < 3:
            continue
        start = int(width < length and width in (term.dropped_at_front or ()))
        targets = torch.full((rows, length), NO_LABEL)
        targets[:, start : start + width] = (
            term.values.view(width, rows).t() if is_time_first else term.values.view(rows, width)
        )
        lag = _lag(tokens, targets)
        if lag == 1 or (lag is not None and term.dropped_at_front is not None):
            yield Text(name, tokens, is_time_first, lag, targets, term)
            return


def _lag(tokens: Any, targets: Any) -> int | None:
    """Where a token is repeated, as padding is, every lag fits. Those places say nothing."""
    inner = targets[:, 1:-2]
    at = {lag: tokens[:, 1 + lag : tokens.shape[1] - 2 + lag] for lag in _LAGS}
    for lag in _LAGS:
        telling = (inner != NO_LABEL) & (at[lag] != at[0 if lag == 1 else 1])
        count, fits = int(telling.sum()), int((telling & (inner == at[lag])).sum())
        # Packing may put a boundary in the place of a few. Denoising, whose targets are mostly its inputs, is no copy.
        if fits >= _FEWEST_MATCHES and fits >= count * (0.9 if lag > 0 else 1) and len(inner[telling].unique()) > 2:
            return lag
    return None


def _pads(call: Call, text: Text, declared: Sequence[int], ends: Sequence[int]) -> Pads | None:
    tokens = text.tokens
    for name, mask in call.tensors.items():
        if "mask" in name and mask.shape == tokens.shape:
            for places in (mask.cpu() == 0, mask.cpu() != 0):
                is_padding = len(tokens[places].unique()) == 1 and torch.equal(runs_at_edge(places), places)
                if is_padding and not places.all(1).any() and int(places.sum(1).max()) > 1:
                    return Pads(places, int(tokens[places][0]), name, True)
    for token in (*declared, int(tokens[:, -1].mode().values)):
        places = runs_at_edge(tokens == token)
        lengths = places.sum(1)
        is_only_there = token in ends or int(places.sum()) == int((tokens == token).sum())
        is_plain = token in declared or (len(lengths.unique()) > 2 and int(lengths.max()) > 2)
        if is_only_there and is_plain and 1 < int(lengths.max()) < tokens.shape[1]:
            return Pads(places, token, None, token in declared)
    return None
