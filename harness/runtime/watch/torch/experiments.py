"""Changes a part of one real batch, runs the model on it, and sees which outputs move."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import torch

from harness.runtime.watch.batches import NO_LABEL
from harness.runtime.watch.copies import Refused
from harness.runtime.watch.facts.experiments import Mixing, Packing, Padding, Sight
from harness.runtime.watch.torch import generators, model_copies
from harness.runtime.watch.torch.calls import Call, Change
from harness.runtime.watch.torch.text import Text, is_beside

_COLUMNS = 256  # of a wide output, that are kept
# A change below these may be rounding, since a changed row can change the shapes that an operation works on.
_NOISE = {torch.float32: 2e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}
_ATTENTION = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer)
_ROUTES = re.compile("expert|moe|router|8bit|float8|fp8|fakequant", re.IGNORECASE)
_LATENT = re.compile(r"latent|log_?var|vae|auto_?encoder|bottleneck|(^|[._])(mu|z)($|[._])", re.IGNORECASE)
_DOCUMENTS = re.compile(r"doc|seq(uence)?_id")


class Result(NamedTuple):
    output: Any
    layers: list[tuple[str, Any]]  # a few values of each call's output, in a traced run
    time_first: list[tuple[str, tuple[int, ...]]]  # layers with batch_first=False, and their inputs' shapes
    noise: float  # of the coarsest dtype that it computed in
    has_drawn: bool  # random numbers


class Boundary(NamedTuple):
    row: int
    start: int  # of its second document
    marked_by: str | None


def boundary_in(call: Call, text: Text, ends: Sequence[int]) -> Boundary | None:
    tokens = text.tokens
    real = ~text.pads.places if text.pads else torch.ones_like(tokens, dtype=torch.bool)
    for name, given in call.tensors.items():
        marks = text.turned(given).cpu() if given.ndim == 2 else None
        if marks is None or marks.shape != tokens.shape or marks.is_floating_point():
            continue
        if "pos" in name:  # they count up from the row's start, and then from 0 again
            counting = (marks == torch.arange(marks.shape[1])).long().cumprod(1).bool()
            starts = counting[:, 1:-2] & (marks[:, 2:-1] == 0) & (marks[:, 3:] == 1)
        elif _DOCUMENTS.search(name):
            starts = (marks[:, 1:-2] == marks[:, :1]) & (marks[:, 2:-1] > marks[:, :1])
        else:
            continue
        for row, place in (starts & real[:, 3:] & real[:, :1]).nonzero()[:1].tolist():
            return Boundary(row, place + 2, name)
    # A chat has these tokens too, and then its prompts have no targets.
    if text.lag == 1 and ends and not (real[:, 1:] & (text.targets[:, :-1] == NO_LABEL)).any():
        closing = (tokens[:, 2:-2] == ends[0]) & (tokens[:, 3:-1] != ends[0]) & real[:, 4:] & real[:, :1]
        if int(closing.sum()) >= 3 * max(tokens.numel() / len(tokens.unique()), 2):  # it is no token like any other
            row, place = closing.nonzero()[0].tolist()
            return Boundary(row, place + 3, None)
    return None


class Experiments:
    def __init__(self, model: Any, call: Call, text: Text | None) -> None:
        if not call.is_plain:
            raise Refused("the model is given objects other than tensors")
        self._model, self._call, self._text = model, call, text
        model_copies.require_copyable(model, call.tensors.values())
        self._names = " ".join(f"{name} {type(each).__name__}" for name, each in model.named_modules())
        self._routes = "the model routes or quantizes over the whole batch" if _ROUTES.search(self._names) else None
        self._noise = _NOISE[torch.float32]
        self._usual: dict[bool, Result] = {}

    def sight(self) -> Iterator[Sight]:
        text = self._text
        if not text or text.lag is None or text.lag > 1 or not text.classes:
            return
        counted = text.targets != NO_LABEL
        if text.pads:
            counted &= ~text.pads.places
        row = int(counted.sum(1).argmax())
        places = counted[row].nonzero().flatten().tolist()
        if len(places) < 3 or self._by_position(self._base().output) is None:
            return
        position = places[len(places) // 2]
        change = self._other_tokens(row, position, places[-1] + 1)
        moves = self._moves(change, self._by_position)[row]
        first = next((at for at in places if at < len(moves) and moves[at] > self._noise), None)
        if text.lag < 1 and moves[:position].any():  # a new encoder reads ahead by less than the noise
            first = places[0]
        layer, size = None, float(moves[first]) if first is not None else 0.0
        if first is not None and first < position:
            size = float(moves[:position].max())
            layer = self._first_layer(change, self._by_position, lambda moved: moved[row, :position])
        yield Sight(position, first, text.lag, size, layer, self._may_see_ahead(text), self._call.where)

    def packing(self, boundary: Boundary) -> Iterator[Packing]:
        if self._by_position(self._base().output) is None:
            return
        row, start, marked_by = boundary
        change = self._other_tokens(row, 0, start - 1)  # the last may be what marks the end
        size = self._size(self._moves(change, self._by_position)[row, start : start + 2])
        layer = size and self._first_layer(change, self._by_position, lambda moved: moved[row, start : start + 2])
        is_causal = self._text and self._text.lag == 1
        excuse = self._routes or (None if is_causal else "an encoder may be meant to read its parts together")
        yield Packing(size, marked_by, layer or None, excuse, self._call.where)

    def mixing(self, batch_sizes: set[int]) -> Iterator[Mixing]:
        name = self._text.name if self._text else _largest_of_floats(self._call.tensors)
        if name is None or not (rows := self._rows(name, batch_sizes)):
            return
        row, given = rows // 2, self._call.tensors[name]
        if self._text:
            real = ~self._text.pads.places[row] if self._text.pads else torch.ones(self._text.tokens.shape[1])
            first, last = real.nonzero().flatten()[[0, -1]].tolist()
            change = self._other_tokens(row, min(first + 1, last), max(last, first + 2))  # the ends may be special
        else:
            changed = given.clone()
            changed[row] = (given[row - 1] + given[row].flatten().flip(0).view_as(given[row])) / 2
            change = _replacing(name, changed)

        def by_row(output: Any) -> Any:
            placed = self._by_position(output) if self._text and self._text.lag is not None else None
            output = output if placed is None else placed
            if not output.ndim or len(output) != rows:
                return None
            for axis in range(1, output.ndim):  # a similarity has the changed row on another axis too
                if output.shape[axis] == rows:
                    output = output.index_fill(axis, torch.tensor(row), 0)
            return output.reshape(rows, 1, -1)

        def others(moves: Any) -> Any:
            return torch.cat([moves[:row], moves[row + 1 :]])

        if by_row(self._base().output) is None:
            return
        # What happens only in training, as mixup does, is meant.
        size = self._size(others(self._moves(change, by_row)))
        size = size and self._size(others(self._moves(change, by_row, trains=False)))
        if not size:
            yield Mixing(0.0)
            return
        output, traced = self._base(False).output, self._run(trains=False, traces=True)
        turned = [layer for layer, sizes in traced.time_first if len(sizes) == 3 and sizes[0] == rows]
        is_rows_first = not (self._text and self._text.is_time_first)
        turned = turned if is_rows_first else []
        yield Mixing(
            size,
            turned[0] if turned else self._first_layer(change, by_row, others),
            is_time_first=bool(turned),
            is_ordered=is_rows_first and (given.ndim > 2 or bool(self._text)) and self._is_ordered(rows),
            is_softmax=output.ndim == 2 and any(_sums_to_one(each) for each in (output, output.exp())),
            excuse=self._routes,
            where=self._call.where,
        )

    def padding(self) -> Iterator[Padding]:
        text, tensors = self._text, self._call.tensors
        if not text or not text.pads or text.is_time_first or self._call.has_lists:
            return
        pads, (rows, length) = text.pads, text.tokens.shape
        is_pair = bool(getattr(getattr(self._model, "config", None), "is_encoder_decoder", False))
        own = (
            ("input_ids", "attention_mask")
            if is_pair
            else [name for name in tensors if name == text.name or is_beside(name)]
        )
        is_unclear = any(
            each.ndim > 1 and length in each.shape[1:] for name, each in tensors.items() if name not in own
        )
        if text.name not in own or (is_unclear and not is_pair):
            return
        row = int(pads.places.sum(1).argmax())
        kept = (~pads.places[row]).nonzero().flatten()
        # A token that pads may also be the one that ends the text.
        if (
            pads.mask is None
            and kept[0] == 0
            and pads.token == getattr(getattr(self._model, "config", None), "eos_token_id", None)
        ):
            kept = torch.arange(len(kept) + 1)

        def alone(name: str, tensor: Any) -> Any:
            """The row fills the whole batch, which keeps its size."""
            has_rows = tensor.ndim > 0 and len(tensor) == rows
            if has_rows:
                tensor = tensor[[row] * rows]
            for axis in range(has_rows, tensor.ndim) if name in own else ():
                if tensor.shape[axis] == length:
                    tensor = tensor.index_select(axis, kept.to(tensor.device))
            return tensor

        if any(
            each.shape == (length, length) and rows == length and "mask" in name and name != pads.mask
            for name, each in tensors.items()
        ):
            return
        padded = self._base(False).output
        if self._base(False).has_drawn or not padded.ndim or len(padded) != rows:
            return
        bare = self._run(alone, trains=False).output
        if padded.shape == bare.shape:
            padded, bare = padded[row].reshape(1, 1, -1), bare[row].reshape(1, 1, -1)
        elif padded.shape[:2] == (rows, length) and bare.shape == (rows, len(kept), *padded.shape[2:]):
            padded, bare = padded[row, kept][None], bare[row][None]
        else:
            return
        size = self._size(_relative(padded, bare) / 3) * 3  # other shapes round in other ways
        yield Padding(size, length - len(kept), pads.mask, self._may_read_padding(text), self._call.where)

    def _may_see_ahead(self, text: Text) -> str | None:
        parts = {name.rpartition(".")[2]: each for name, each in self._model.named_modules()}
        halves = [parts.get(name) for name in ("encoder", "decoder")]
        has_halves = all(
            each is not None and not isinstance(each, (torch.nn.Linear, torch.nn.Embedding)) for each in halves
        )
        inputs = [name for name, each in self._call.tensors.items() if each.ndim > 1 and not is_beside(name)]
        is_coded = any(map(_LATENT.search, self._names.split())) or (has_halves and len(inputs) == 1)
        if is_coded and not hasattr(self._model, "generate"):
            return "an autoencoder is meant to"
        if not text.is_alone:
            return "the loss has other terms, which this output may serve"
        if text.classes and not text.classes.are_all_used and not hasattr(self._model, "generate"):
            return "the loss may mask those positions afterwards"
        return self._routes

    def _may_read_padding(self, text: Text) -> str | None:
        assert text.pads
        mask = self._call.tensors.get(text.pads.mask or "")
        is_of_library = type(self._model).__module__.startswith(("transformers.", "peft."))
        if not text.pads.is_declared:
            return "nothing declares that token to be padding"
        if not re.search("att(entio)?n", self._names, re.IGNORECASE) and mask is None:
            return "a recurrent or convolutional model is often trained so"
        if re.search("clip|siglip", self._names, re.IGNORECASE):
            return "this kind of text encoder is trained at one length"
        if text.pads.places[:, 0].any() and mask is not None:
            return "padding on the left moves the positions, unless position_ids are given"
        if is_of_library and mask is not None and not mask.cpu()[text.pads.places].any():
            return "the mask is right, so the architecture itself reads past it"
        if re.search(r"Conv\dd", self._names):
            return "a convolution reads past the end of a row"
        return self._routes

    def _rows(self, name: str, batch_sizes: set[int]) -> int:
        """0 unless it is sure which axis has them: a model that takes time first looks just like one that mixes."""
        text, sizes = self._text, self._call.tensors[name].shape
        if text and (text.lag is not None or name == "input_ids"):
            return len(text.tokens) if len(text.tokens) > 1 else 0
        is_graph = any(re.search("edge|adj", each) for each in self._call.tensors)
        if len(sizes) < 2 or sizes[0] < 2 or is_graph:
            return 0
        if not text and len(sizes) != 3:
            return int(sizes[0])
        output = self._base().output.shape
        if sizes[0] == sizes[1]:  # a tensor that was turned no longer lies in order
            return int(sizes[0]) if sizes[0] in batch_sizes and self._call.tensors[name].is_contiguous() else 0
        has_one_each = 0 < len(output) < 3 and output[0] == sizes[0] and output[1:] != sizes[1:2]
        return int(sizes[0]) if sizes[1] not in batch_sizes and (has_one_each or sizes[0] in batch_sizes) else 0

    def _is_ordered(self, rows: int) -> bool:
        """Statistics over a batch, and attention between its rows, treat all rows alike. A wrong view does not."""
        held = [each for part in self._model.modules() for each in (*part.buffers(False), *vars(part).values())]
        held = [each for each in (*held, *self._call.tensors.values()) if isinstance(each, torch.Tensor)]
        if self._call.has_lists or any(each.shape == (rows, rows) and each.is_floating_point() for each in held):
            return False  # which may say how the rows are linked
        usual = self._base(False).output
        rolled = self._run(lambda _, each: each.roll(1, 0) if each.ndim and len(each) == rows else each, trains=False)
        if rolled.has_drawn or len(usual) % rows:
            return False
        axes = [axis for axis, size in enumerate(usual.shape) if size == rows and axis]
        candidates = [usual.roll(len(usual) // rows, 0), usual.roll([1] * (len(axes) + 1), [0, *axes])]
        return all(
            self._size(_relative(each.reshape(rows, 1, -1), rolled.output.reshape(rows, 1, -1)) / 3)
            for each in candidates
        )

    def _other_tokens(self, row: int, start: int, end: int) -> Change:
        """They are two of the batch's own, from the middle of its range, so that they are valid and not special."""
        assert self._text
        text, known = self._text, self._text.tokens.unique()
        first, second = known[len(known) // 2], known[(len(known) // 2 + 1) % len(known)]
        tokens = text.tokens.clone()
        tokens[row, start:end] = torch.where(tokens[row, start:end] == first, second, first)
        return _replacing(text.name, text.turned(tokens).contiguous().to(self._call.tensors[text.name].device))

    def _by_position(self, output: Any) -> Any:
        """Rows, positions and values. None for an output that has no such axes."""
        assert self._text
        text = self._text
        rows, length = text.tokens.shape
        for width in (length, length - 1):
            sizes = (width, rows) if text.is_time_first else (rows, width)
            if output.ndim > 2 and output.shape[:2] == sizes:
                return text.turned(output).flatten(2)
            if output.ndim == 2 and len(output) == rows * width and text.lag is not None:
                return text.turned(output.reshape(*sizes, -1))
        return None

    def _base(self, trains: bool = True) -> Result:
        if trains not in self._usual:
            self._usual[trains] = self._run(trains=trains)
        return self._usual[trains]

    def _moves(self, change: Change, arranged: Callable[[Any], Any], trains: bool = True) -> Any:
        return _relative(arranged(self._base(trains).output), arranged(self._run(change, trains).output))

    def _size(self, moves: Any) -> float:
        most = float(moves.max()) if moves.numel() else 0.0
        return most if most > self._noise else 0.0

    def _first_layer(self, change: Change, arranged: Callable[[Any], Any], part: Callable[[Any], Any]) -> str | None:
        usual, changed = self._run(traces=True).layers, self._run(change, traces=True).layers
        for (name, before), (_, after) in zip(usual, changed):
            is_comparable = before.shape == after.shape and arranged(before) is not None
            if is_comparable and self._size(part(_relative(arranged(before), arranged(after)))):
                return name
        return None

    def _run(self, change: Change = lambda _, each: each, trains: bool = True, traces: bool = False) -> Result:
        found = model_copies.run(lambda: self._call_in_copy(change, trains, traces))
        self._noise = max(self._noise, found.noise)
        layers = [(name, torch.from_numpy(values)) for name, values in found.layers]
        return found._replace(output=torch.from_numpy(found.output), layers=layers)

    def _call_in_copy(self, change: Change, trains: bool, traces: bool) -> Result:
        """Its values are numpy's."""
        layers: list[tuple[str, Any]] = []
        time_first: list[tuple[str, tuple[int, ...]]] = []
        last: list[Any] = []
        dtypes = set()

        def after(name: str, layer: Any, inputs: Any, output: Any) -> None:
            if (tensor := _main(output)) is None:
                return
            dtypes.add(tensor.dtype)
            if next(layer.children(), None) is None:
                last[:] = [tensor]
            if traces:
                layers.append((name, _thinned(tensor, 8)))
                if getattr(layer, "batch_first", None) is False and inputs:
                    time_first.append((name, tuple(getattr(inputs[0], "shape", ()))))

        for name, layer in self._model.named_modules():
            _settle(layer, trains)
            if name and (traces or next(layer.parameters(False), None) is not None):
                layer.register_forward_hook(functools.partial(after, name))
        arguments, keywords = self._call.inputs(lambda name, each: change(name, each).clone())
        streams = generators.shared(on_gpu=False).values()
        before = list(map(generators.position, streams))
        output = self._model.forward(*arguments, **keywords)
        has_drawn = before != list(map(generators.position, streams))
        after(type(self._model).__name__, self._model, arguments, output)
        output = _main(output)
        if output is None and not last:  # of a model that returns only its loss, the last layer's stands in
            raise Refused("the model returns no tensor with rows")
        noise = max(_NOISE.get(each, 0.0) for each in dtypes)
        return Result(_thinned(last[0] if output is None else output, _COLUMNS), layers, time_first, noise, has_drawn)


def _settle(layer: Any, trains: bool) -> None:
    """The flag is set directly, since `train()` may do more. Out of training, torch's attention takes another path."""
    kind = type(layer).__name__
    if "BatchNorm" in kind or "Dropout" in kind or not (trains or isinstance(layer, _ATTENTION)):
        layer.training = False
    if isinstance(layer, torch.nn.MultiheadAttention):
        layer.dropout = 0.0


def _main(output: Any) -> Any:
    if isinstance(output, torch.Tensor):
        return output if output.is_floating_point() and output.ndim and output.numel() > 1 else None
    if isinstance(output, Mapping):
        output = [output.get("logits"), *output.values()]
    return (
        next((each for each in map(_main, output) if each is not None), None)
        if isinstance(output, (list, tuple))
        else None
    )


def _thinned(tensor: Any, columns: int) -> Any:
    if tensor.ndim > 3:
        tensor = tensor.flatten(2)
    if tensor.ndim > 1 and tensor.shape[-1] not in tensor.shape[:-1]:
        tensor = tensor[..., :: max(tensor.shape[-1] // columns, 1)]
    return tensor.detach().to(torch.float32, copy=True).numpy()


def _relative(before: Any, after: Any) -> Any:
    """For each row and position. What is masked with an infinity, or is not a number, does not count."""
    before, after = (each.flatten(2) if each.ndim > 2 else each[..., None] for each in (before, after))
    is_plain = (before.abs() < 1e4) & (after.abs() < 1e4)
    before, after = before.masked_fill(~is_plain, 0), after.masked_fill(~is_plain, 0)
    return (after - before).abs().mean(2) / before.abs().mean().clamp_min(1e-20)


def _replacing(name: str, tensor: Any) -> Change:
    return lambda each, usual: tensor if each == name else usual


def _largest_of_floats(tensors: Mapping[str, Any]) -> str | None:
    floats = [name for name, each in tensors.items() if each.is_floating_point() and not is_beside(name)]
    return max(floats, key=lambda name: tensors[name].numel(), default=None)


def _sums_to_one(values: Any) -> bool:
    over_rows, over_columns = ((values.sum(axis) - 1).abs().max() < 0.02 for axis in (0, 1))
    return bool(values.min() >= 0 and over_rows and not over_columns)
