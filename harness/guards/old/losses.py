"""Guards of what a loss is given."""

from __future__ import annotations

from typing import Any, Sequence

from harness.guards.old.base import FactGuard, NotNeeded, Problem
from harness.guards.old.kinds import OfEachFact
from harness.runtime.watch.facts.losses import (
    ClassAxis,
    Ends,
    InvertedMask,
    PaddedTargets,
    Scores,
    Shapes,
    Shift,
    TargetRange,
    Unlabelled,
)
from harness.runtime.watch.steps import Step

_NO_TEXT = NotNeeded("no model was seen to learn from tokens")


class Broadcast(OfEachFact):
    name = "broadcast"
    reads = (Shapes,)
    without_facts = NotNeeded("no loss was seen to compare value with value")

    def problem(self, fact: Shapes) -> Problem | None:
        if not fact.is_crossed:
            return None
        return Problem(
            f"In {fact.loss}, a prediction of shape {list(fact.given)} and its target are broadcast to "
            f"{list(fact.compared)}. Each row meets every row's target, so the model learns their mean. Give both the "
            "same shape, with squeeze or unsqueeze.",
            where=fact.where,
        )


class Logits(OfEachFact):
    name = "logits"
    reads = (Scores, ClassAxis, TargetRange)
    without_facts = NotNeeded("no loss was seen to take scores of classes")

    def problem(self, fact: Scores | ClassAxis | TargetRange) -> Problem | None:
        if isinstance(fact, TargetRange):
            message = (
                f"A binary cross-entropy gets targets from {fact.least:g} to {fact.most:g}. Outside 0 to 1, its loss "
                "falls without end. Number the two classes 0 and 1."
            )
            return Problem(message, where=fact.where) if fact.least < -0.25 or fact.most > 1.25 else None
        if isinstance(fact, ClassAxis):
            return Problem(_AXES[fact.flaw].format(fact.classes), where=fact.where) if fact.flaw else None
        if not fact.gets:
            return None
        remedy = "Give it the last layer's output as it is." if fact.wants == "logits" else "Use log_softmax."
        remedy = "Apply one sigmoid." if fact.wants == "probabilities" else remedy
        message = f"{fact.loss} wants {fact.wants}, and gets {fact.gets}, so its gradients are wrong or weak. {remedy}"
        # Some networks end in a ReLU or in a gate, and learn all the same.
        is_meant = fact.loss == "cross_entropy" and "softmax" not in fact.gets
        return Problem(message, "note" if is_meant else "fault", fact.where)


_AXES = {
    "scrambled": "The scores of {} classes are reshaped for the loss so that each row mixes those of several "
    "positions. Move the axis of classes with transpose or permute, and not with view or reshape.",
    "unnormalized": "log_softmax is taken over another axis than that of the {} classes. Give it that axis as dim.",
    "targets": "The loss takes its {} classes from another axis than the targets have them on. cross_entropy wants "
    "them on axis 1: transpose both, or flatten them to rows.",
    "rows": "cross_entropy gets one score for each of {} rows, and takes the rows for classes. For one score a row, "
    "use binary_cross_entropy_with_logits.",
}


class LabelShift(OfEachFact):
    name = "label_shift"
    reads = (Shift,)
    without_facts = NotNeeded("no loss was seen whose targets are the model's own input tokens")

    def problem(self, fact: Shift) -> Problem | None:
        if fact.lag == 1 or not fact.is_alone:  # several tokens may be predicted at once
            return None
        if fact.lag == 2:
            return Problem(
                "Each position's target is the token after next: the labels are shifted twice. A transformers model "
                "shifts them itself, so give it labels that equal input_ids.",
                where=fact.where,
            )
        # An autoencoder, and a denoiser, give back their input.
        if not fact.is_causal:
            return None
        return Problem(
            f"Each position's target is {'its own input token' if fact.lag == 0 else 'the token before it'}, so the "
            "model learns to copy. Compare logits[:, :-1] with tokens[:, 1:].",
            where=fact.where,
        )


class PaddedLabels(FactGuard):
    name = "padded_labels"
    reads = (PaddedTargets, InvertedMask)
    without_facts = _NO_TEXT
    MANY, FEWEST = 0.05, 8

    def __init__(self) -> None:
        self._targets = self._padded = 0

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        for fact in (each for rank in facts for each in rank):
            if isinstance(fact, InvertedMask):
                return Problem(
                    f"attention_mask is 1 at the padding (token {fact.token}) and 0 at the text, so the model reads "
                    "only padding. transformers wants 1 for what is to be read.",
                    where=fact.where,
                )
            self._targets, self._padded = self._targets + fact.targets, self._padded + fact.padded
            if fact.padded and self._padded >= max(self.FEWEST, self.MANY * self._targets):
                return Problem(
                    f"{self._padded / self._targets:.0%} of the loss's targets are padding (as {fact.token}), so the "
                    "loss looks better than it is. Set those labels to -100, or give the loss an ignore_index.",
                    "fault" if fact.is_declared else "note",
                    fact.where,
                )
        return None


class SpecialTokens(FactGuard):
    name = "special_tokens"
    reads = (Ends,)
    without_facts = _NO_TEXT
    FEWEST = 4

    def __init__(self) -> None:
        self._rows = self._starts = self._ends = 0

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        for fact in (each for rank in facts for each in rank):
            self._rows += fact.rows
            self._starts, self._ends = self._starts + fact.doubled_starts, self._ends + fact.doubled_ends
            enough = max(self.FEWEST, 0.9 * self._rows)
            if self._starts >= enough and fact.doubled_starts:
                return Problem(
                    f"Each row starts with token {fact.start} twice. The usual cause: text that has its special tokens "
                    "already, as from a chat template, is tokenized again. Pass add_special_tokens=False there.",
                    "fault" if fact.is_declared else "note",
                    fact.where,
                )
            if self._ends >= enough:
                message = "Each row ends with its end-of-text token twice. Leave it to the tokenizer, or to the text."
                return Problem(message, "note", fact.where)
        return None


class EmptyRows(FactGuard):
    name = "empty_rows"
    reads = (Unlabelled,)
    without_facts = _NO_TEXT
    SOME, MOST, FEWEST = 0.15, 0.4, 8

    def __init__(self) -> None:
        self._rows = self._empty = 0
        self._where: str | None = None

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        for fact in (each for rank in facts for each in rank):
            self._rows, self._empty, self._where = self._rows + fact.rows, self._empty + fact.empty, fact.where
        return None

    def at_end(self) -> Problem | None:
        if self._empty < max(self.SOME * self._rows, 2):
            return None
        return Problem(
            f"{self._empty} of the first {self._rows} rows have no label left, and teach nothing. Usual causes: a "
            "maximum length that cuts the answer off, or a marker of the answer that is not found.",
            "fault" if self._empty >= max(self.MOST * self._rows, self.FEWEST) else "note",
            self._where,
        )


GUARDS = [Broadcast, Logits, LabelShift, PaddedLabels, SpecialTokens, EmptyRows]
