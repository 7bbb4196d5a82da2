"""What a job has done, over all of its trainings."""

from __future__ import annotations

import re
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.errors import in_words
from harness.runtime.watch.lines import own_line

if TYPE_CHECKING:
    from harness.runtime.watch.torch.models import Models


def is_signal(error: BaseException) -> bool:
    """Whether it is of the kind that is raised to leave a loop on purpose."""
    return not isinstance(error, Exception) or bool(
        re.search(r"Stop|Done|Finish|Prun|Converg|Break", type(error).__name__)
    )


class Interruption(NamedTuple):
    text: str
    step: int
    where: str | None


@dataclass
class Activity:
    steps: int = 0
    backward_passes: int = 0
    other_gradients: int = 0  # that fill no `.grad`, as those of torch.func
    meant_to_train: bool = False
    has_shown_a_batch: bool = False  # for `--preview`
    has_saved: bool = False  # a model that it trained, through torch.save or safetensors
    is_in_trainer: bool = False  # a cell's transformers Trainer is training
    has_called_a_model: bool = False
    has_predicted: bool = False  # in evaluation mode, or without gradients
    nan_output: tuple[str, str | None] | None = None  # the class of a model that returned only NaN, and the line
    error: Interruption | None = None  # that ended training, unless a step has followed
    failure: str | None = None  # of ours, after which steps may have gone unseen
    lost_track: str | None = None  # why such an error would have gone unseen
    facts: list[object] = field(default_factory=list)  # from observers, since the last step
    unseen: dict[str, str] = field(default_factory=dict)  # for each guard whose observer has failed, why

    scratch: Path = field(init=False, repr=False)  # a folder that all processes of the job share
    models: Models = field(init=False, repr=False)  # of a torch job

    def take_facts(self) -> list[object]:
        taken, self.facts = self.facts, []
        return taken

    def read(self, facts: list[object]) -> list[object]:
        """A fact whose values lie on a device comes as a function, which may also add facts."""
        waiting, self.facts = self.facts, []
        try:
            for each in facts:
                if (fact := each() if callable(each) else each) is not None:
                    self.facts.append(fact)
            return self.facts
        finally:
            self.facts = waiting

    def stepped(self) -> None:
        self.steps, self.error = self.steps + 1, None

    def interrupted(self, error: BaseException, step: int) -> None:
        if is_signal(error):
            return
        frames = list(traceback.walk_tb(error.__traceback__))
        self.error = Interruption(in_words(error), step, own_line(reversed(frames)) or own_line())
