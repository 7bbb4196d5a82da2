"""Guards of what the model is fed."""

from __future__ import annotations

from collections import Counter
from typing import Mapping, Sequence

from harness.guards.old.base import CannotCheck, Guard, NotNeeded, Problem
from harness.runtime.watch.steps import Dataset, Step

_UNREADABLE = "the model is not given its batches as tensors"


class NoLabels(Guard):
    name = "no_labels"
    is_cause = True

    def after_step(self, step: Step) -> Problem | None:
        counts = [share.labels for share in step.shares if share.labels is not None]
        if not counts:
            raise CannotCheck("the batches have no labels under a known name")
        emptied = [rank for rank, share in enumerate(step.shares) if share.lost_to_no_labels]
        if any(counts) and not emptied:
            return None
        what = f"A batch of rank {emptied[0]} has" if any(counts) else "The step's batches have"
        return Problem(
            f"{what} no label to learn from: all are -100. Usual causes: truncation has cut off the answers, or the "
            "marker at which an answer starts is never found in the tokens."
        )


class EndOfText(Guard):
    name = "end_of_text"
    ENOUGH, ENOUGH_AT_END = 64, 4

    def __init__(self) -> None:
        self._ends = self._learned = 0

    def after_step(self, step: Step) -> Problem | None:
        if not step.traits.has_end_token:
            raise NotNeeded("the model is no causal language model with an end-of-text token")
        self._ends += sum(share.ends for share in step.shares)
        self._learned += sum(share.ends_learned for share in step.shares)
        if not self._ends:
            raise CannotCheck("no row ends in the end-of-text token")
        if not self._learned and self._ends < self.ENOUGH:
            raise CannotCheck("too few rows end in the end-of-text token")
        return self._problem(self.ENOUGH)

    def at_end(self, step: Step) -> Problem | None:
        return self._problem(self.ENOUGH_AT_END)

    def _problem(self, enough: int) -> Problem | None:
        if self._learned or self._ends < enough:
            return None
        return Problem(
            f"The end-of-text token closes {self._ends} texts and is never a label, so the model cannot learn to "
            "stop. The usual cause: pad_token is eos_token, and the collator masks padding by its id."
        )


class SameSamples(Guard):
    """Data may hold duplicates. Those fall to any rank, so it is no accident if each one falls to another."""

    name = "same_samples"
    STEPS_IN_LOCKSTEP = 3
    MOST_ROWS = 10_000
    UNLIKELY = 1e-4

    def __init__(self) -> None:
        self._readers: dict[int, set[int]] = {}
        self._in_lockstep = True
        self._across = self._within = 0
        self._first_epoch: int | None = None
        self._unsettled: Step | None = None

    def after_step(self, step: Step) -> Problem | None:
        if len(step.shares) == 1:
            raise NotNeeded("there is one rank")
        if step.traits.splits_layers:
            raise CannotCheck("the layers are split over the ranks, and some of those rightly read the same")
        for datasets in zip(*(share.datasets for share in step.shares)):
            if problem := _unlike(datasets):
                return problem
        if not step.rows:
            raise CannotCheck(_UNREADABLE)
        own = [sorted(row.exact for row in share.rows) for share in step.shares]
        self._in_lockstep &= own[0] in own[1:]
        if step.taken == 1:
            self._first_epoch = step.epoch
        # A step counts once the next shows that it was not an epoch's last, which is filled up with earlier rows.
        earlier, self._unsettled = self._unsettled, step
        if earlier and step.epoch == self._first_epoch and len(self._readers) < self.MOST_ROWS:
            self._count(earlier)
        if self._in_lockstep and step.taken >= self.STEPS_IN_LOCKSTEP and self._has_variety(step):
            return self._problem(f"the same samples in each of {step.taken} steps")
        by_chance = (1 - 1 / len(own)) ** self._across
        if step.epoch is not None and not self._within and by_chance < self.UNLIKELY:
            return self._problem(f"{self._across} samples of one epoch that another rank has read too")
        if self._in_lockstep:
            raise CannotCheck("the ranks read the same samples, but too few to tell that from chance")
        return None

    def _has_variety(self, step: Step) -> bool:
        """Data that is all alike, or smaller than a batch, gives all ranks the same and harms nothing."""
        return len({*self._readers, *(row.exact for row in step.rows)}) > len(step.shares[0].rows)

    def _count(self, step: Step) -> None:
        for rank, share in enumerate(step.shares):
            for row in share.rows:
                readers = self._readers.setdefault(row.exact, set())
                self._within += rank in readers
                self._across += bool(readers) and rank not in readers
                readers.add(rank)

    @staticmethod
    def _problem(what: str) -> Problem:
        return Problem(
            f"The ranks read {what}, so they do the same work over. Usual causes: a DataLoader of your own with no "
            "DistributedSampler, a stream that is not split by rank, or a seed that differs by rank."
        )


def _unlike(datasets: Sequence[Dataset]) -> Problem | None:
    """A sampler gives each rank other positions. Those are other rows only if all ranks hold the same dataset."""
    ours = datasets[0]
    for rank, theirs in enumerate(datasets):
        if ours.rows == theirs.rows:
            continue
        if ours.pattern is not None and ours.pattern == theirs.pattern:
            return Problem(
                f"Ranks 0 and {rank} hold the same texts under other token numbers. The usual cause: a vocabulary that "
                "is numbered in the order of a set, which differs between processes. Sort it."
            )
        once = [{row for row, count in Counter(each.rows).items() if count == 1} for each in (ours, theirs)]
        if len(once[0] & once[1]) > len(ours.rows) / 8:
            return Problem(
                f"A sampler divides the data among the ranks, but ranks 0 and {rank} hold its rows in another order, "
                "or other parts of it. So they repeat and miss rows, and one may train on what another holds out. The "
                "usual cause: a split or a shuffle with no seed. Give it the same seed on every rank."
            )
        return Problem(
            f"A sampler divides the data among the ranks, but ranks 0 and {rank} hold different data, so each reads "
            "only a part of its own. That is harmless if it is drawn at random.",
            "note",
        )
    return None


class Resume(Guard):
    """Compares the steps that a resumed run takes again with what they were given the first time."""

    name = "resume"

    def __init__(self) -> None:
        self.remember({})

    def remember(self, earlier: Mapping[int, Sequence[int]]) -> None:
        """Each step's `sketch`."""
        self._earlier = earlier
        self._step_of = {row: number for number, rows in earlier.items() for row in rows}

    def after_step(self, step: Step) -> Problem | None:
        if step.number == step.taken:
            raise NotNeeded("the run was not resumed")
        before, now = self._earlier.get(step.number), sketch(step)
        if not before or not now:
            raise CannotCheck("no step was taken twice" if now else _UNREADABLE)
        # Rows that are merely new may come from a random augmentation. Rows of another step do not.
        strayed = [self._step_of[row] for row in now if row not in before and row in self._step_of]
        if list(before) == now:
            return None
        if not strayed:
            raise CannotCheck("a step that was taken again got new rows, as under a random augmentation")
        return Problem(
            f"The resumed run gives this step other samples than it had before, among them one of step {strayed[0]}. "
            "Usual causes: a sampler that is not told its epoch, or a loader that starts again from the top."
        )


def sketch(step: Step) -> list[int]:
    """A few of a step's rows, the same ones however they are ordered."""
    return sorted(row.stable for row in step.rows)[:8]


GUARDS = [NoLabels, EndOfText, SameSamples, Resume]
