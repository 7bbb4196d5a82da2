"""The guard of the learning rate's schedule."""

from __future__ import annotations

import math

from harness.guards.old.base import NotNeeded, Problem
from harness.guards.old.kinds import OfEachFact
from harness.runtime.watch.facts.schedule import Pace, Plan, Rate

_EARLY, _SOMEWHAT_EARLY = 0.6, 0.85  # of the run. Two ranks, or two micro-batches, make it a half
_SPENT = 0.01  # of the peak
_BY_RANKS = "Accelerate steps a prepared scheduler once for each rank"


class Schedule(OfEachFact):
    name = "schedule"
    reads = (Pace, Rate)
    without_facts = NotNeeded("the job makes no scheduler of torch's")

    def problem(self, fact: Pace | Rate) -> Problem | None:
        if isinstance(fact, Rate):
            return _of_rate(fact)
        found = (_too_fast(fact) or _too_slow(fact)) if fact.per_update else _by_epochs(fact)
        return found and found._replace(where=fact.where)


def _of_rate(fact: Rate) -> Problem:
    stays = f"the learning rate has stayed at {fact.rate:.3g} for {fact.updates} steps"
    message = {
        "never stepped": f"This {fact.name} is made, but nothing steps it: {stays}. Call its step() after the "
        "optimizer's, or hand it to the Trainer.",
        "not yet stepped": f"This {fact.name} was never stepped: {stays}. That is harmless if its turn comes later.",
        "other optimizer": f"This {fact.name} is bound to another optimizer than the one that it is meant for, where "
        f"{stays}. Make the scheduler after the optimizer that steps, and give it that one.",
        "made anew": f"This {fact.name} is made anew again and again, so {stays}. Make it once, before the loop.",
        "zero": f"The learning rate has been {fact.rate:.2g} for the last {fact.updates} steps, and training goes on. "
        "The schedule has ended early: size it for all the optimizer steps of the run, and step it once for each.",
        "negative": f"The learning rate is {fact.rate:.2g}, so each step makes the loss worse. The schedule has run "
        "past its end: size it for all the optimizer steps of the run, and let it stop at 0.",
    }[fact.kind or ""]
    return Problem(message, "note" if fact.kind == "not yet stepped" else "fault", fact.where)


def _too_fast(fact: Pace) -> Problem | None:
    curve, plan, pace = fact.curve, fact.plan, fact.per_update
    total = plan.updates or plan.at_least
    if curve.name == "ReduceLROnPlateau" and plan.epochs and total > 2 * plan.epochs:
        return Problem(
            "This ReduceLROnPlateau is stepped for every batch, so its patience counts batches, and their noise "
            "lowers the rate. Unless that is meant, step it once for each validation.",
            "note",
        )
    if curve.end is None or (end := curve.end / pace) > _SOMEWHAT_EARLY * total:
        return None
    fate = "starts to rise again" if curve.shape == "periodic" else f"is down to {curve.floor:.2g} of its peak"
    what = f"This {curve.name} ends early: the learning rate {fate} after {math.ceil(end)} of the run's {total} steps."
    is_early = end <= _EARLY * total
    if is_early and _is_in_epochs(fact):
        return Problem(
            f"{what} It is sized in epochs, of which there are {plan.epochs}, and stepped for every batch. Step it "
            "once an epoch, or size it in steps."
        )
    if is_early and pace > 1 and _is_about(curve.end, total, plan):
        is_by_ranks = pace == fact.ranks and pace != plan.accumulation
        remedy = (
            f"{_BY_RANKS}: multiply its lengths by num_processes, or leave it out of prepare()."
            if is_by_ranks
            else "Step it only when the optimizer steps, and once. Accelerate steps a prepared one for each rank."
        )
        return Problem(f"{what} It is stepped {pace:g} times for each step of the optimizer. {remedy}")
    if curve.floor > _SPENT:
        return None
    share = {"finite": _EARLY, "geometric": _EARLY / 3}.get(curve.shape, 0)  # the others may be meant so
    remedy = f"Size it for all epochs: it is stepped {math.ceil(total * pace)} times in this run."
    return Problem(f"{what} {remedy}", "fault" if end <= share * plan.at_least else "note")


def _is_in_epochs(fact: Pace) -> bool:
    curve, epochs = fact.curve, fact.plan.epochs
    if not epochs or curve.span is None or (fact.plan.updates or 0) < 2 * epochs:
        return False
    return curve.span <= epochs if curve.shape in ("geometric", "stairs") else 0 <= curve.span - epochs <= 1


def _too_slow(fact: Pace) -> Problem | None:
    curve, plan = fact.curve, fact.plan
    if not plan.updates:
        return None
    if curve.end and curve.shape in ("finite", "periodic"):
        length = curve.end / fact.per_update
        for times, cause in _multiples(fact):
            if times > 1 and _is_about(length / times, plan.updates, plan):
                return Problem(
                    f"This {curve.name} is sized for {math.ceil(length)} steps, and the run has {plan.updates}, so "
                    f"the learning rate never comes down. Its length ignores {cause}. Count the optimizer's steps."
                )
    if curve.warm_up / fact.per_update > plan.updates:
        return Problem(
            f"This {curve.name} warms up for {curve.warm_up} of its steps, and the run has only {plan.updates}, so "
            "the learning rate never reaches its peak.",
            "note",
        )
    return None


def _by_epochs(fact: Pace) -> Problem | None:
    curve, plan = fact.curve, fact.plan
    if not plan.epochs or not plan.updates:
        return None
    if fact.per_epoch == fact.ranks > 1 and curve.end == plan.epochs:
        return Problem(
            f"This {curve.name} is sized for {plan.epochs} epochs, but moves {fact.ranks} steps in each, and so ends "
            f"early. {_BY_RANKS}: leave it out of prepare(), or set step_scheduler_with_optimizer=False."
        )
    moves = plan.epochs * fact.per_epoch
    length = curve.end if curve.end and curve.shape in ("finite", "periodic") else 0
    fits_steps = length > 2 * moves and any(
        _is_about(length / times, plan.updates, plan) for times, _ in _multiples(fact)
    )
    warms_up_in_steps = 5 * moves < curve.warm_up <= plan.updates / 2
    if not (fits_steps or warms_up_in_steps):
        return None
    return Problem(
        f"This {curve.name} is sized for {length or curve.warm_up} steps, but is stepped once in each of "
        f"{plan.epochs} epochs, so the learning rate hardly leaves its start. Step it after each step of the "
        'optimizer. In Lightning, return it with "interval": "step".',
        "fault" if fits_steps else "note",  # a short trial may keep the warm-up of a long run
    )


def _multiples(fact: Pace) -> list[tuple[int, str]]:
    """By which a count of steps is usually wrong."""
    accumulation, ranks = fact.plan.accumulation, fact.ranks
    batches, sharing = f"that {accumulation} batches make a step", f"that {ranks} ranks share the data"
    return [(1, ""), (accumulation, batches), (ranks, sharing), (accumulation * ranks, f"{batches}, and {sharing}")]


def _is_about(steps: float, planned: int, plan: Plan) -> bool:
    """Each epoch's last batches may be counted in either way."""
    return abs(steps - planned) <= min((plan.epochs or 1) + 1, 0.2 * planned)


GUARDS = [Schedule]
