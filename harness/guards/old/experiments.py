"""Guards of the model, by experiment: a part of one batch is changed, and only some outputs may move."""

from __future__ import annotations

from typing import Any, Sequence

from harness.guards.old.base import CannotCheck, FactGuard, NotNeeded, Problem
from harness.runtime.watch.facts.experiments import Mixing, NoExperiment, Packing, Padding, Sight
from harness.runtime.watch.steps import Step


class _Experiment(FactGuard):
    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        every = [fact for rank in facts for fact in rank]
        results = [fact for fact in every if not isinstance(fact, NoExperiment)]
        if not results:
            reason = next((fact.reason for fact in every if fact.guard == self.name), None)
            raise CannotCheck(reason) if reason else self.without_facts
        for fact in results:
            if message := self.describe(fact):
                excuse = f" That may be harmless: {fact.excuse}." if fact.excuse else ""
                return Problem(message + excuse, "note" if excuse or self.may_be_meant(fact) else "fault", fact.where)
        return None

    def describe(self, fact: Any) -> str | None:
        raise NotImplementedError

    def may_be_meant(self, fact: Any) -> bool:
        return False


def _first_in(layer: str | None) -> str:
    return f", first in {layer}" if layer else ""


class SeesAhead(_Experiment):
    name = "sees_ahead"
    reads = (Sight, NoExperiment)
    without_facts = NotNeeded("no model was seen to predict its own input tokens")

    def describe(self, fact: Sight) -> str | None:
        if fact.moved_from is None:
            return None
        if fact.lag == 1 and fact.moved_from < fact.position:
            return (
                f"The model sees the tokens that it is to predict. Changing them from position {fact.position} on "
                f"moves its output at position {fact.moved_from} by {fact.change:.2g} of its size"
                f"{_first_in(fact.layer)}. Give attention a causal mask, and pad convolutions on the left alone."
            )
        if fact.lag < 1 and fact.moved_from == fact.position:
            return (
                "The model is causal, and each position's target is a token that it has been given, so it learns to "
                "copy. Compare logits[:, :-1] with tokens[:, 1:]."
            )
        return None


class RowMixing(_Experiment):
    name = "row_mixing"
    reads = (Mixing, NoExperiment)
    without_facts = NotNeeded("no model was seen to take a batch of several rows")

    def describe(self, fact: Mixing) -> str | None:
        if not fact.change:
            return None
        if fact.is_time_first:
            cause = "That layer is given rows first, and takes them for time: pass batch_first=True."
        elif fact.is_softmax:
            cause = "The output sums to one over the rows: take the softmax over the classes."
        elif fact.is_ordered:
            cause = "The usual cause: a view or reshape where a transpose or permute is needed."
        else:
            cause = "Unless that is meant, look for a mean, a norm or a softmax over the batch's axis."
        return (
            f"Changing one row of a batch moves the other rows' outputs by {fact.change:.2g} of their size, in "
            f"evaluation mode too{_first_in(fact.layer)}. {cause}"
        )

    def may_be_meant(self, fact: Mixing) -> bool:
        return not (fact.is_time_first or fact.is_softmax or fact.is_ordered)


class PackedApart(_Experiment):
    name = "packing"
    reads = (Packing, NoExperiment)
    without_facts = NotNeeded("no row was seen to hold several documents")

    def describe(self, fact: Packing) -> str | None:
        # Pretraining usually joins texts with an end-of-text token, and lets them see each other.
        if not (fact.change and fact.marked_by):
            return None
        return (
            f"Documents that {fact.marked_by} marks as apart affect each other: changing a row's first moves the "
            f"output of its second by {fact.change:.2g} of its size{_first_in(fact.layer)}. Mask attention by "
            "document. transformers does so if it gets position_ids with no attention_mask, and use_cache=False."
        )


class ReadsPadding(_Experiment):
    name = "reads_padding"
    reads = (Padding, NoExperiment)
    without_facts = NotNeeded("no batch of tokens was seen to be padded")

    def describe(self, fact: Padding) -> str | None:
        if not fact.change:
            return None
        remedy = f"Apply {fact.mask} in attention and in pooling." if fact.mask else "Give the model a mask of it."
        return f"Without its {fact.tokens} pad tokens, a row's result moves by {fact.change:.2g} of itself. {remedy}"


GUARDS = [SeesAhead, RowMixing, PackedApart, ReadsPadding]
