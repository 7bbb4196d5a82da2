"""Chooses the batches for experiments, and runs each just before its model's next call.

By then the loss has shown what the model is to predict, and the call brings the job's own autocast with it.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

from harness.runtime.watch.copies import Failed, Refused
from harness.runtime.watch.facts.experiments import Mixing, NoExperiment
from harness.runtime.watch.torch import loss_terms
from harness.runtime.watch.torch.calls import Call
from harness.runtime.watch.torch.experiments import Boundary, Experiments, boundary_in
from harness.runtime.watch.torch.observers.first_passes import FirstPasses
from harness.runtime.watch.torch.text import Text, special_tokens, text_of

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher


class _Plan(NamedTuple):
    call: Call
    text: Text | None
    boundary: Boundary | None
    kinds: set[str]


class Experimenter(FirstPasses):
    guards = ("sees_ahead", "row_mixing", "packing", "reads_padding")

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._plans: weakref.WeakKeyDictionary[Any, _Plan] = weakref.WeakKeyDictionary()
        self._done: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
        self._batch_sizes: set[int] = set()

    def loader_started(self, loader: Any) -> None:
        if self.is_early and isinstance(size := getattr(loader.batch_sampler, "batch_size", None), int):
            self._batch_sizes.add(size)

    def read(self, loss: Any, calls: list[Call]) -> None:
        terms = list(loss_terms.classes(loss))
        for call in calls:
            model, text = call.model(), text_of(call, terms, self.tokenizer)
            if model is None or model in self._plans:
                continue
            boundary = text and boundary_in(call, text, special_tokens("eos", model, self.tokenizer))
            possible = {
                "sees_ahead": text and text.lag is not None,
                "row_mixing": True,
                "packing": boundary,
                "reads_padding": text and text.pads,
            }
            kinds = {kind for kind, is_so in possible.items() if is_so and self.watcher.observers.is_on(kind)}
            if kinds := kinds - self._done.setdefault(model, set()):
                self._plans[model] = _Plan(call, text, boundary or None, kinds)

    def after_update(self, optimizer: Any, skipped: bool) -> None:
        super().after_update(optimizer, skipped)
        if not self.is_early:
            self._plans.clear()

    def before_call(self, model: Any) -> None:
        if plan := self._plans.pop(model, None):
            self._done[model] |= plan.kinds
            try:
                for fact in self._results(model, plan):
                    self.tell(fact)
            except Refused as refusal:
                self._done[model] = set(self.guards)
                for kind in plan.kinds:
                    self.tell(NoExperiment(str(refusal), kind))

    def _results(self, model: Any, plan: _Plan) -> Iterator[object]:
        experiments = Experiments(model, plan.call, plan.text)
        runs: dict[str, Callable[[], Iterator[object]]] = {
            "row_mixing": lambda: experiments.mixing(self._batch_sizes),
            "sees_ahead": experiments.sight,
            "packing": lambda: experiments.packing(plan.boundary),  # type: ignore[arg-type]
            "reads_padding": experiments.padding,
        }
        for kind in (kind for kind in runs if kind in plan.kinds):
            try:
                facts = list(runs[kind]())
            except Failed as error:  # a model may take only one length, or check its tokens
                facts = [NoExperiment(f"the model does not take a changed batch: {error}", kind)]
            yield from facts
            if any(isinstance(fact, Mixing) and fact.change for fact in facts):
                plan.kinds.discard("reads_padding")  # a row that is run alone would differ for that reason


OBSERVERS = [Experimenter]
