"""Guards of the way from a backward pass to the weights."""

from __future__ import annotations

import math
from typing import Any, Sequence

from harness.guards.old.base import CannotCheck, NotNeeded, Problem, some
from harness.guards.old.kinds import OfEachFact
from harness.runtime.watch.facts.update import Clipping, Coverage, Exchanged, GradientUse, Rounding
from harness.runtime.watch.steps import Step


class Update(OfEachFact):
    name = "update"
    reads = (GradientUse, Exchanged)
    without_facts = NotNeeded("no optimizer stepped on gradients that the job itself keeps")

    def judge(self, facts: Sequence[Sequence[Any]], step: Step | None) -> Problem | None:
        uses = [[fact for fact in rank if isinstance(fact, GradientUse)] for rank in facts]
        exchanged = [fact for rank in facts for fact in rank if isinstance(fact, Exchanged)]
        return super().judge(uses, step) or (_summed(exchanged) if len(exchanged) == len(facts) > 1 else None)

    def problem(self, fact: GradientUse) -> Problem:
        which = f" of {some(fact.names)}" if fact.names else ""
        message = {
            "stale": f"The gradients{which} are not cleared between steps: backward adds to those that the optimizer "
            "has already used. Call optimizer.zero_grad() once for each optimizer.step().",
            "emptied": f"The gradients of this backward pass are all gone by the optimizer's step at {fact.other}, so "
            "nothing is learned. Call zero_grad() after step() or before backward(), and never between the two.",
            "lost": f"In each step, the gradients of {fact.amount:g} backward passes are cleared before any optimizer "
            "has used them, so those micro-batches teach nothing. Call zero_grad() only right after optimizer.step().",
            "repeated": "The optimizer steps again on gradients that it has already used. Call step() once for each "
            "backward pass: scaler.step(optimizer) takes the place of optimizer.step().",
            "shared": "This optimizer steps on gradients that another has already used, so those weights are updated "
            "twice. Unless that is meant, give each tensor to one optimizer.",
            "foreign": f"The gradients{which} still hold what the backward pass at {fact.other} left there for "
            "another optimizer, so this model is also trained on the other's loss. Call this optimizer's zero_grad() "
            "just before its own backward pass.",
            "mixed": f"The gradients{which} include those of the backward pass at {fact.other}, which another "
            "optimizer has used. Unless both losses are meant to train them, call zero_grad() before their own pass.",
            "scaled": f"The optimizer steps on gradients that are still multiplied by the scaler's {fact.amount:g}, "
            "and nothing checks them for overflow. Call scaler.step(optimizer) and scaler.update() in its place.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind in ("shared", "mixed") else "fault", fact.where)


def _summed(ranks: list[Exchanged]) -> Problem | None:
    total = sum(each.own for each in ranks)
    if not total or not all(math.isclose(each.applied, total, rel_tol=1e-3) for each in ranks):
        return None
    return Problem(
        f"The optimizer gets the sum of the gradients of {len(ranks)} ranks, and not their mean. Unless the loss is "
        "already divided by the size of the whole batch, divide them by the number of ranks after all_reduce.",
        "note",
    )


class ClippingInTime(OfEachFact):
    name = "clipping"
    reads = (Clipping,)
    without_facts = NotNeeded("the job itself clips no gradients")

    def problem(self, fact: Clipping) -> Problem:
        message = {
            "scaled": f"Gradients are clipped to {fact.limit:g} while they are still multiplied by the scaler's "
            f"{fact.scale:g}, which shrinks them to almost nothing. Call scaler.unscale_(optimizer) first, or "
            "accelerator.clip_grad_norm_().",
            "idle": f"Clipping to {fact.limit:g} finds no gradient that is waiting for a step, so every update is "
            "unclipped. Clip between backward() and step(), and pass a new model.parameters() each time.",
            "partial": "Gradients are clipped while they are still being accumulated, so early micro-batches count "
            "for less than late ones. Clip once, just before the optimizer's step.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind == "partial" else "fault", fact.where)


class Optimizer(OfEachFact):
    name = "optimizer"
    reads = (Coverage,)
    without_facts = CannotCheck("it needs two torch optimizer steps on unsharded weights")

    def problem(self, fact: Coverage) -> Problem:
        names, once = some(fact.names), "Make it once, before the loop."
        message = {
            "unregistered": f"The model's {names} gets gradients and never changes: parameters() does not list it, so "
            "no optimizer holds it and no save has it. Use nn.ModuleList, nn.ModuleDict or nn.ParameterList, and "
            "assign an nn.Parameter as it is, with no .to() or arithmetic after it.",
            "loose": f"The parameter {names} gets gradients and never changes, since no optimizer holds it. Add it to "
            "one, or make it a plain tensor.",
            "unowned": f"Parameters of the shapes {names} get gradients, but are in no optimizer. If they are meant "
            "to learn, add them to one. If not, requires_grad_(False) saves their gradients' time and memory.",
            "rebuilt": f"A new {names} with random weights is made in each forward pass, so it never learns. Make it "
            "in __init__.",
            "each step": f"The optimizer is made anew for each step, so its moments are lost each time. {once}",
            "each epoch": f"The optimizer is made anew for each epoch, so its moments are lost each time. {once}",
            "often": "The optimizer is made anew, again and again, for the same weights. Its moments are lost each "
            "time. Unless that is meant, make it once.",
        }[fact.kind or ""]
        return Problem(message, "note" if fact.kind in ("unowned", "often") else "fault", fact.where)


class SurvivesRounding(OfEachFact):
    name = "rounding"
    reads = (Rounding,)
    without_facts = NotNeeded("no optimizer of torch's took five steps at its full rate on 16-bit weights")
    # Training in pure bfloat16 loses some updates, and is often chosen all the same.
    MANY, NEARLY_ALL = 0.5, 0.9

    def problem(self, fact: Rounding) -> Problem | None:
        if fact.unchanged < self.MANY:
            return None
        return Problem(
            f"{fact.unchanged:.0%} of the {fact.dtype} weights that had gradients did not change in {fact.updates} "
            f"steps: at a learning rate of {fact.rate:.2g}, their updates round away. Keep what trains in float32, "
            "and leave the rest to autocast.",
            "fault" if fact.unchanged >= self.NEARLY_ALL else "note",
        )


GUARDS = [Update, ClippingInTime, Optimizer, SurvivesRounding]
