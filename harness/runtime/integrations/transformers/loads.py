"""Tells what `from_pretrained` has left out, and from which step a Trainer goes on."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Callable, Collection, Mapping

from harness.runtime.events.state import PretrainedBegan, PretrainedEnded, TrainerResumed
from harness.runtime.instrument.boundary import is_silent
from harness.runtime.instrument.events import publish, publishing
from harness.runtime.instrument.imports import when_imported
from harness.runtime.instrument.registry import around
from harness.runtime.watch.lines import is_called_by_user
from harness.runtime.watch.subscriber import Subscriber

if TYPE_CHECKING:
    from torch.nn import Module
    from transformers import TrainerState


class PretrainedLoads(Subscriber):
    def begin(self) -> None:
        when_imported("transformers.modeling_utils", lambda: self.boundary.call(self._follow_models))
        when_imported("transformers.trainer_callback", lambda: self.boundary.call(self._follow_trainers))

    def _follow_models(self) -> None:
        around(sys.modules["transformers.modeling_utils"].PreTrainedModel, "from_pretrained", self._from_pretrained)

    def _follow_trainers(self) -> None:
        kind = sys.modules["transformers.trainer_callback"].TrainerState
        self.boundary.follow(kind, "load_from_json", publishing(after=_state_read))

    def _from_pretrained(self, usual: Callable[..., object], /, *arguments: object, **keywords: object) -> object:
        """The one call that is changed, since nothing else says what a load has left out."""
        if is_silent() or self.boundary.failure:
            return usual(*arguments, **keywords)
        returned = None
        self.boundary.call(publish, PretrainedBegan())
        try:
            returned = usual(*arguments, **{**keywords, "output_loading_info": True})
        finally:
            self.boundary.call(_tell, *(returned if isinstance(returned, tuple) else (None, None)))
        return returned[0] if isinstance(returned, tuple) and not keywords.get("output_loading_info") else returned


def _tell(model: Module | None, report: Mapping[str, Collection[str]] | None) -> None:
    missing, mismatched, unused = (
        (report or {}).get(f"{kind}_keys", ()) for kind in ("missing", "mismatched", "unexpected")
    )
    names = [each if isinstance(each, str) else each[0] for each in mismatched]  # which may come with their shapes
    publish(PretrainedEnded(model, sorted(missing), names, sorted(unused)))


def _state_read(state: TrainerState, /, *_: object, **__: object) -> TrainerResumed | None:
    """A Trainer reads that file only to resume. A job may do so to plot it."""
    return None if is_called_by_user() else TrainerResumed(state.global_step)
