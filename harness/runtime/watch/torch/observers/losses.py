"""Looks at what the loss is given: its terms, and the tokens and targets of a language model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterator, Mapping

from harness.runtime.watch import source
from harness.runtime.watch.batches import NO_LABEL
from harness.runtime.watch.facts.losses import Ends, InvertedMask, PaddedTargets, Shift, Unlabelled
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.torch import loss_terms
from harness.runtime.watch.torch.calls import Call
from harness.runtime.watch.torch.loss_terms import Classes
from harness.runtime.watch.torch.observers.first_passes import FirstPasses
from harness.runtime.watch.torch.probe import reader_of
from harness.runtime.watch.torch.text import Text, runs_at_edge, special_tokens, text_of

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_OF_CLASSES = "cross_entropy|nll_loss"


class LossInputs(FirstPasses):
    guards = ("broadcast", "logits", "label_shift", "padded_labels", "special_tokens", "empty_rows")

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._criterion: str | None = None  # the line that last called a loss module
        self._told: set[object] = set()

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        if self.is_early and type(model).__name__.endswith("Loss"):
            self._criterion = own_line()
        super().model_called(model, arguments, keywords)

    def read(self, loss: Any, calls: list[Call]) -> None:
        for fact in loss_terms.facts(loss):
            if fact not in self._told:
                self._told.add(fact)
                self.tell(fact._replace(where=self._line(getattr(fact, "loss", _OF_CLASSES))))
        has_tokens = any(
            not each.is_floating_point() and each.ndim == 2 for call in calls for each in call.tensors.values()
        )
        terms = list(loss_terms.classes(loss)) if has_tokens else []
        for call in calls:
            if text := text_of(call, terms, self.tokenizer):
                for told in self._of_text(call, text, terms):
                    self.tell(told)

    def _line(self, function: str) -> str | None:
        """A graph does not know its lines."""
        return (
            source.line_of_call(function)
            or self._criterion
            or source.line_of_call(r"criterion|\w*loss_?(fn|fct|func\w*)?")
        )

    def _of_text(self, call: Call, text: Text, terms: list[Classes]) -> Iterator[object]:
        model = call.model()
        is_of_library = hasattr(getattr(model, "config", None), "model_type")
        if text.lag is not None:
            where = call.where if "labels" in call.tensors else self._line(_OF_CLASSES) or call.where
            yield Shift(text.lag, reader_of(model).is_causal, text.is_alone, where)
        if text.lag == 1 and text.classes and text.classes.are_all_used:
            yield Unlabelled(len(text.tokens), int((text.targets == NO_LABEL).all(1).sum()), call.where)
        has_mask = is_of_library and text.pads and text.pads.mask == "attention_mask"
        if text.pads and has_mask and call.tensors["attention_mask"].cpu()[text.pads.places].all():
            yield InvertedMask(text.pads.token, call.where)
            return
        yield from self._padded_targets(call, text, terms)
        if text.lag is not None or text.name == "input_ids":
            yield self._ends(call, text)

    def _padded_targets(self, call: Call, text: Text, terms: list[Classes]) -> Iterator[PaddedTargets]:
        """The first after a text is not counted, since it may be what teaches the model to stop."""
        model, pads, labels = call.model(), text.pads, call.tensors.get("labels")
        term = text.classes or next(iter(terms), None)
        if not term or not term.are_all_used:
            return
        if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
            declared = special_tokens("pad", model, self.tokenizer)
            if labels is None or labels.ndim != 2 or labels.numel() != len(term.values) or not declared:
                return
            targets, is_declared = term.values.view(labels.shape), True
            places = runs_at_edge(targets == declared[0])
            places = places & places.roll(1, 1)
        elif text.lag == 1:
            targets, is_declared = text.targets, bool(pads and pads.is_declared)
            places = pads.places & (targets == pads.token) if pads else targets < NO_LABEL
        elif pads and pads.mask and text.lag is None and len(term.values) == text.tokens.numel():
            targets, places, is_declared = term.values.view(text.tokens.shape), pads.places, True
        else:
            return
        padded = targets[places & (targets != NO_LABEL)]
        token = int(padded[0]) if len(padded.unique()) == 1 else None
        count = 0 if token is None else len(padded)
        yield PaddedTargets(int((targets != NO_LABEL).sum()), count, token, is_declared, call.where)

    def _ends(self, call: Call, text: Text) -> Ends:
        model, pads = call.model(), text.pads
        starts = [token for kind in ("bos", "cls") for token in special_tokens(kind, model, self.tokenizer)]
        ends = [token for kind in ("eos", "sep") for token in special_tokens(kind, model, self.tokenizer)]
        rows = [row[~pads.places[at]] if pads else row for at, row in enumerate(text.tokens)]
        rows = [row for row in rows if len(row) > 4]
        doubled = [int(row[0]) for row in rows if row[0] == row[1] != row[2]]
        start = max(doubled, key=doubled.count, default=None)
        is_declared = start in starts
        # Padding on the left that no mask marks looks the same, as does a common token.
        is_padding = start in special_tokens("pad", model, self.tokenizer) and "attention_mask" not in call.tensors
        is_common = not is_declared and sum(int((row[2:] == start).sum()) for row in rows if start is not None) > 0
        count = 0 if is_padding or is_common or start is None else doubled.count(start)
        twice = sum(bool(int(row[-1]) in ends and row[-1] == row[-2] != row[-3]) for row in rows)
        return Ends(len(rows), count, start, is_declared, twice, call.where)


OBSERVERS = [LossInputs]
