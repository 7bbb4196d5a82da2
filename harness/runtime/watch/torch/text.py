"""Finds the tokens in a model's call, their padding, and how the loss's targets line up with them.

Inputs are told apart by their values, and by what the model does with them. Only transformers' own keywords are known
by name.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, NamedTuple, Sequence

import torch

from harness.runtime.watch.batches import NO_LABEL
from harness.runtime.watch.torch.calls import Call
from harness.runtime.watch.torch.loss_terms import Classes
from harness.runtime.watch.torch.probe import reader_of

_LAGS = (1, 0, 2, -1)
_FEWEST_MATCHES = 8


class Pads(NamedTuple):
    places: torch.Tensor  # true where a row is padded
    token: int
    mask: str | None  # the input that marks them, in one way or the other
    is_declared: bool  # by that mask, or by the model


@dataclass
class Text:
    """Its tensors are on the host, and have the rows first."""

    name: str
    tokens: torch.Tensor
    targets: torch.Tensor  # of each position
    is_time_first: bool = False
    lag: int | None = None  # the target of position i is the token at i + lag
    classes: Classes | None = None  # the term of the loss that has those targets
    terms: Sequence[Classes] = ()  # all of the loss's
    others: Sequence[str] = ()  # the other inputs of tokens
    is_of_library: bool = False  # the model is, or holds, one of transformers'
    special: dict[str, list[int]] = field(
        default_factory=dict
    )  # the tokens that are declared as "pad", "bos" and so on
    pads: Pads | None = None

    @property
    def is_alone(self) -> bool:
        """Whether no other term of the loss has tokens for targets."""
        own = self.classes
        return not own or all(
            torch.equal(each.values, own.values) for each in self.terms if each.classes == own.classes
        )

    @property
    def real(self) -> torch.Tensor:
        return ~self.pads.places if self.pads else torch.ones_like(self.tokens, dtype=torch.bool)

    def turned(self, tensor: torch.Tensor) -> torch.Tensor:
        """Between the model's order of axes and ours."""
        return tensor.transpose(0, 1) if self.is_time_first else tensor


def text_of(model: torch.nn.Module, call: Call, terms: Sequence[Classes], tokenizer: object) -> Text | None:
    """Of several inputs, that which the targets follow. An encoder's and a decoder's may both be given."""
    inputs = {name: each.cpu() for name, each in call.tensors.items() if _may_be_tokens(each, call)}
    if not inputs:
        return None
    is_of_library = any(type(each).__module__.startswith("transformers.models.") for each in model.modules())
    if is_of_library and "input_ids" in call.tensors:
        inputs = {name: inputs[name] for name in ("input_ids", "decoder_input_ids") if name in inputs}
    # A model may be given its targets too, and those line up with themselves.
    embedded = [name for name in inputs if name in call.embedded]
    read = embedded or list(inputs)[:1]
    if not read:
        return None
    found = terms or list(_from_labels(call, model) if is_of_library else ())
    lined_up = (text for name, tokens in inputs.items() for term in found for text in _lined_up(name, tokens, term))
    text = min(
        (each for each in lined_up if each.name in read or each.lag == 1),
        key=lambda each: (each.name not in read, _LAGS.index(each.lag or 0)),
        default=Text(read[0], inputs[read[0]], torch.full(inputs[read[0]].shape, NO_LABEL)),
    )
    text.terms, text.is_of_library = terms, is_of_library
    text.others = [name for name in embedded or inputs if name != text.name]
    text.special = {kind: _declared(kind, model, tokenizer) for kind in ("pad", "bos", "cls", "eos", "sep")}
    text.pads = _pads(call, text)
    return text


def is_mask(tensor: torch.Tensor) -> bool:
    """Whether it has two values at most."""
    if tensor.dtype == torch.bool or not tensor.numel():
        return True
    return not tensor.is_complex() and bool(((tensor == tensor.min()) | (tensor == tensor.max())).all())


def is_edge_list(tensor: torch.Tensor, rows: int) -> bool:
    """Whether it holds the numbers of so many rows, and has not one entry for each."""
    is_whole = tensor.dtype in (torch.int64, torch.int32) and tensor.ndim > 0 and tensor.numel() > 2
    return is_whole and rows not in tensor.shape and 0 <= int(tensor.min()) < int(tensor.max()) < rows


def runs_at_edge(is_token: torch.Tensor) -> torch.Tensor:
    """Those that reach a row's end or, if more do so, its start."""
    at_start, at_end = is_token.long().cumprod(1).bool(), is_token.flip(1).long().cumprod(1).flip(1).bool()
    return at_start if at_start.sum() > at_end.sum() else at_end


def _may_be_tokens(tensor: torch.Tensor, call: Call) -> bool:
    if tensor.ndim != 2 or tensor.dtype not in (torch.int64, torch.int32) or is_mask(tensor):
        return False
    rows = (len(each) for each in call.tensors.values() if each.is_floating_point() and each.ndim == 2)
    if 2 in tensor.shape and any(is_edge_list(tensor, each) for each in rows):
        return False
    # Positions and the numbers of documents start at 0 or 1, and count up. Padding may break that once in a row.
    steps = tensor.diff()
    counts_up = bool((((steps == 0) | (steps == 1) | (tensor[:, 1:] <= 1)).all(1) & (tensor[:, 0] <= 1)).all())
    return not counts_up and int(tensor.min()) != NO_LABEL


def _declared(kind: str, model: torch.nn.Module, tokenizer: object) -> list[int]:
    found = [getattr(source, f"{kind}_token_id", None) for source in (tokenizer, getattr(model, "config", None))]
    if kind == "pad":
        found.append(next((each.padding_idx for each in model.modules() if isinstance(each, torch.nn.Embedding)), None))
    listed = (token for each in found for token in (each if isinstance(each, (list, tuple)) else [each]))
    return [token for token in listed if isinstance(token, int)]


def _from_labels(call: Call, model: torch.nn.Module) -> Iterator[Classes]:
    """A compiled or a fused loss keeps its targets to itself. A library's causal model shifts its labels by one."""
    labels = call.tensors.get("labels")
    if labels is not None and labels.ndim == 2 and "shift_labels" not in call.tensors and reader_of(model).is_causal:
        yield Classes(labels[:, 1:].flatten().long().cpu(), 0, True, ())


def _lined_up(name: str, given: torch.Tensor, term: Classes) -> Iterator[Text]:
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
            yield Text(name, tokens, targets, is_time_first, lag, term)
            return


def _lag(tokens: torch.Tensor, targets: torch.Tensor) -> int | None:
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


def _pads(call: Call, text: Text) -> Pads | None:
    tokens, declared = text.tokens, text.special["pad"]
    masks = [name for name, each in call.tensors.items() if each.shape == tokens.shape and is_mask(each)]
    for name in sorted(masks, key=lambda name: name != "attention_mask"):
        for places in (call.tensors[name].cpu() == 0, call.tensors[name].cpu() != 0):
            is_padding = len(tokens[places].unique()) == 1 and torch.equal(runs_at_edge(places), places)
            if is_padding and not places.all(1).any() and int(places.sum(1).max()) > 1:
                return Pads(places, int(tokens[places][0]), name, True)
    for token in (*declared, int(tokens[:, -1].mode().values)):
        places = runs_at_edge(tokens == token)
        lengths = places.sum(1)
        is_only_there = token in text.special["eos"] or int(places.sum()) == int((tokens == token).sum())
        is_plain = token in declared or (len(lengths.unique()) > 2 and int(lengths.max()) > 2)
        if is_only_there and is_plain and 1 < int(lengths.max()) < tokens.shape[1]:
            return Pads(places, token, None, token in declared)
    return None
