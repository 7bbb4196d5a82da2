"""Guards of loaders, of random streams, and of the rows that are held out."""

from __future__ import annotations

import math
from typing import Any, Sequence

from harness.guards.old.base import FactGuard, NotNeeded, Problem, some
from harness.guards.old.kinds import OfEachFact
from harness.runtime.watch.facts.data import Division, Draws, Miscount, Order, Overlap, Streams, WorkerRows
from harness.runtime.watch.steps import Step


class Shuffling(OfEachFact):
    name = "shuffling"
    reads = (Order,)
    without_facts = NotNeeded("no DataLoader feeds the training")

    def problem(self, fact: Order) -> Problem:
        untold = (
            "This loader's DistributedSampler is not told the epoch, so every epoch has the same order, and each rank "
            "the same rows. Call sampler.set_epoch(epoch) at the start of each."
        )
        message = {
            "untold": untold,
            "perhaps untold": untold,
            "repeated": "This loader shuffles, but two epochs began with the same rows in the same order. Seed its "
            "generator, and torch, once and not in each epoch.",
            "sorted": "This loader does not shuffle, and its rows are sorted by class, so each batch has one class "
            "and the model follows the last. Give it shuffle=True.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind == "perhaps untold" else "fault", fact.where)


class Sharding(FactGuard):
    name = "sharding"
    reads = (Division, WorkerRows)
    without_facts = NotNeeded("no DataLoader is shared among ranks, and no stream among workers")

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        for fact in (each for rank in facts for each in rank if isinstance(each, WorkerRows) and each.kind):
            return Problem(
                f"The {fact.workers} workers of this loader give the same rows, so each row comes {fact.workers} "
                "times. Each worker runs all of __iter__: divide the stream by torch.utils.data.get_worker_info().",
                where=fact.where,
            )
        if not step or len(facts) < 2 or step.traits.splits_layers:
            return None
        loaders = zip(*([each for each in rank if isinstance(each, Division)] for rank in facts))
        return next(filter(None, map(_of_ranks, loaders)), None)


def _of_ranks(ranks: Sequence[Division]) -> Problem | None:
    first = ranks[0]
    if len(first.dividers) > 1 and (parts := math.prod(count for _, count in first.dividers)) > len(ranks):
        return Problem(
            f"The data is divided twice, by {' and by '.join(name for name, _ in first.dividers)}, so the "
            f"{len(ranks)} ranks read only {len(ranks)} of its {parts} parts. Leave one of the two out.",
            where=first.where,
        )
    if len({each.seed for each in ranks}) > 1 and first.dividers and first.dividers[0][1] == len(ranks):
        return Problem(
            "The ranks' DistributedSamplers have different seeds or epochs. Each takes its part of another order, so "
            "some rows come twice and others never. Give all ranks the same seed and epoch.",
            where=first.where,
        )
    if first.shuffles_all is not None and len({each.shuffles_all for each in ranks}) == 1:
        return Problem(
            f"Each of the {len(ranks)} ranks reads all of the data, so an epoch has every row {len(ranks)} times. "
            "Give this loader a DistributedSampler.",
            "fault" if first.has_epochs else "note",
            first.where,
        )
    return None


class RandomStreams(OfEachFact):
    name = "random_streams"
    reads = (Streams, Draws)
    without_facts = NotNeeded("the job runs no backward pass")

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        found = super().judge([[each for each in rank if isinstance(each, Streams)] for rank in facts], step)
        draws = [each for rank in facts for each in rank if isinstance(each, Draws)]
        if found or not step or step.traits.splits_layers or not len(draws) == len(facts) > 1:
            return found
        message = (
            "Every rank draws the same random numbers before this call. If they are noise, time steps or masks, the "
            "ranks add less variety than they could. Add the rank to the seed once the model is made."
        )
        return Problem(message, "note", draws[0].where) if len({each.state for each in draws}) == 1 else None

    def problem(self, fact: Streams) -> Problem:
        remedy = "Seed it in worker_init_fn from torch.initial_seed(), which differs for each worker and epoch."
        message = {
            "workers": f"This loader's workers draw the same numbers from {some(fact.names)}, so their batches get "
            f"the same augmentation or noise. {remedy}",
            "worker epochs": f"This loader's workers draw the same numbers from {some(fact.names)} in each epoch. "
            f"{remedy}",
            "reseeded": "This call sets the same seed again and again while the model trains, so shuffling, dropout "
            "and noise repeat. Seed once, or use torch.random.fork_rng() or a generator of its own here.",
        }[fact.kind or ""]
        return Problem(message, where=fact.where)


class HeldOut(OfEachFact):
    name = "held_out"
    reads = (Overlap, Miscount)
    without_facts = NotNeeded("the job does not both train and evaluate from DataLoaders")
    # Real data has a few duplicates.
    MANY, ALL = 0.1, 0.95

    def problem(self, fact: Overlap | Miscount) -> Problem | None:
        if isinstance(fact, Miscount):
            return _of_miscount(fact)
        # A job may measure its training rows, or all of its data, on purpose. No job means to mix in a part of them.
        may_be_meant = fact.shared >= self.ALL or fact.holds_training
        if fact.shared < self.MANY or (may_be_meant and not fact.is_held_out):
            return None
        what = f"About {fact.shared:.0%} of this evaluation's rows are training rows, so its results are too good."
        if fact.is_oversampled:
            return Problem(f"{what} Rows were copied before the split. Oversample only after it.", where=fact.where)
        if fact.shared < 2 * fact.duplicates:
            cause = "The data has many duplicates. Remove them, or oversample only after the split."
            return Problem(f"{what} {cause}", "note", fact.where)
        is_meant = fact.shared >= self.ALL and not fact.has_split  # as in a first try
        remedy = "Split the data once, and give each loader its own part."
        return Problem(f"{what} {remedy}", "note" if is_meant else "fault", fact.where)


def _of_miscount(fact: Miscount) -> Problem:
    cause = (
        "DistributedSampler repeats rows until each rank has as many. Leave those out of the results."
        if fact.given > fact.rows
        else "drop_last leaves the last ones out. Turn it off for an evaluation."
    )
    return Problem(f"This evaluation reads {fact.given} rows of a set of {fact.rows}. {cause}", "note", fact.where)


GUARDS = [Shuffling, Sharding, RandomStreams, HeldOut]
