"""Guards of what learns, and what must not."""

from __future__ import annotations

import re
from dataclasses import replace

from harness.guards.old.base import CannotCheck, Guard, NotNeeded, Problem, some
from harness.runtime.watch.steps import Parameter, Step, Traits

# A layer behind others that start at zero, as LoRA's A is behind B, gets a gradient only once those have moved.
STEPS_TO_WAKE = 4
# An expert or a vision tower may wait for the batch that needs it.
STEPS_OF_PATIENCE = 100
_TOO_EARLY = "the run had too few steps to tell"
_FOLLOWS = re.compile(
    r"(^|[._])(teacher|ema|momentum|shadow|averaged?|target_(net|network|model|encoder))([._]|$)", re.IGNORECASE
)
_TYPICAL_RATE = 1e-3  # for an update that is written by hand


def merged(step: Step) -> dict[str, Parameter]:
    """Over all ranks, of which each may see only its own part of a tensor, or its own batch's gradient."""
    found = {}
    for name, first in step.parameters[0].items() if step.parameters else ():
        parts = [rank[name] for rank in step.parameters if name in rank]
        found[name] = replace(
            first,
            gradient=max((part.gradient for part in parts if part.gradient is not None), default=None),
            applied_gradient=max(part.applied_gradient for part in parts),
            moved=any(part.moved for part in parts),
            resolution=max(part.resolution for part in parts),
        )
    return found


def bystanders(parameters: dict[str, Parameter]) -> set[str]:
    """Teachers, target networks and their like: a model of its own, or a part that is so named or a copy."""
    learning = {_part(name) for name, each in parameters.items() if each.gradient}
    starts = {each.start for each in parameters.values() if each.gradient and each.is_matrix}
    copies = {_part(name) for name, each in parameters.items() if each.is_matrix and each.start in starts} - learning
    return {
        name
        for name, each in parameters.items()
        if each.is_bystander or _part(name) in copies or (not each.gradient and _FOLLOWS.search(name))
    }


def _part(name: str) -> str:
    return name.partition(".")[0]


class _OfTrainable(Guard):
    """Trips early if nothing learns at all. A few tensors that lag get the whole of a short run, or much of a long."""

    reads_weights = True

    def after_step(self, step: Step) -> Problem | None:
        return self._look(step, is_final=False)

    def at_end(self, step: Step) -> Problem | None:
        return self._look(step, is_final=step.number == step.taken)  # what a resumed run did before is not known

    def _look(self, step: Step, is_final: bool) -> Problem | None:
        every = merged(step)
        left_out = bystanders(every)
        parameters = {name: each for name, each in every.items() if each.trainable_steps and name not in left_out}
        if not parameters:
            raise CannotCheck(_TOO_EARLY)
        suspects = faulty = self._faulty(parameters)
        if not is_final and (step.taken < STEPS_TO_WAKE or len(suspects) < len(parameters)):
            faulty = [name for name in suspects if parameters[name].trainable_steps >= STEPS_OF_PATIENCE]
        if suspects and not faulty:
            raise CannotCheck(_TOO_EARLY)
        return self._problem(faulty, parameters, step) if faulty else None

    def _faulty(self, parameters: dict[str, Parameter]) -> list[str]:
        raise NotImplementedError

    def _problem(self, faulty: list[str], parameters: dict[str, Parameter], step: Step) -> Problem:
        raise NotImplementedError


class NoGradient(_OfTrainable):
    name = "no_gradient"

    def __init__(self) -> None:
        self._moving_steps = 0

    def after_step(self, step: Step) -> Problem | None:
        is_idle = not any(share.loss or share.any_gradient for share in step.shares)  # which is for `zero_loss`
        self._moving_steps += step.learning_rate != 0 and not (step.skipped or is_idle)
        return super().after_step(step)

    def _faulty(self, parameters: dict[str, Parameter]) -> list[str]:
        if all(each.gradient is None for each in parameters.values()) and _any_moved(parameters):
            raise CannotCheck("the weights are updated, and their gradients cleared, inside the training step")
        awake = self._moving_steps >= STEPS_TO_WAKE
        # Zero in one layer alone can follow from the architecture, as for the last layer's adapters of image tokens.
        alive = {_in_any_layer(name) for name, each in parameters.items() if each.gradient}

        def is_dead(name: str, each: Parameter) -> bool:
            if _in_any_layer(name) in alive:
                return each.gradient is None and "expert" not in name  # a router need not choose every one
            return each.gradient is None or (awake and each.trainable_steps >= STEPS_TO_WAKE)

        return [name for name, each in parameters.items() if is_dead(name, each)]

    def _problem(self, faulty: list[str], parameters: dict[str, Parameter], step: Step) -> Problem:
        count = f"{len(faulty)} of {len(parameters)}"
        what = f"{count} trainable tensors got no gradient in {step.taken} steps: {some(faulty)}."
        if not _is_cut_off(faulty, parameters):
            return Problem(f"{what} That is harmless if the loss is not meant to use them, as with a pooler.", "note")
        return Problem(
            f"{what} Usual causes: detach() or no_grad() on the way to the loss, or reentrant checkpointing behind "
            "frozen embeddings. Freeze what is not meant to learn."
        )


def _is_cut_off(dead: list[str], parameters: dict[str, Parameter]) -> bool:
    """Backward stopped short of the first layer, or missed most of those that ran. An unused head does neither."""
    ran = {name: each.position for name, each in parameters.items() if each.position is not None}
    ran_in_vain = ran.keys() & dead
    is_first = bool(ran) and min(ran, key=ran.__getitem__) in ran_in_vain
    return len(dead) == len(parameters) or is_first or len(ran_in_vain) > len(ran) / 2


def _any_moved(parameters: dict[str, Parameter]) -> bool:
    return any(each.moved for each in parameters.values())


def _in_any_layer(name: str) -> str:
    return re.sub(r"\.\d+\.", ".", name)


class Unmoved(_OfTrainable):
    name = "unmoved"
    ADAM_EPSILON = 1e-8
    MARGIN = 8  # clipping and momentum make a real update smaller than its estimate
    NOISE = 1e-4  # of the largest gradient. That of an attention key's bias is zero but for rounding

    def __init__(self) -> None:
        self._traits = Traits()
        self._rate = 0.0
        self._applied = 0
        self._warming_up = True

    def after_step(self, step: Step) -> Problem | None:
        self._traits = step.traits
        if not step.skipped:
            rate = _TYPICAL_RATE if step.learning_rate is None else step.learning_rate
            self._applied += 1
            self._warming_up = self._applied == 1 or rate > self._rate
            self._rate = max(self._rate, rate)
        return super().after_step(step)

    def _faulty(self, parameters: dict[str, Parameter]) -> list[str]:
        faulty = self._stuck(parameters)
        if not faulty and not _any_moved(parameters):
            raise CannotCheck("no step was large enough to move a weight")
        return faulty

    def _stuck(self, parameters: dict[str, Parameter]) -> list[str]:
        still = {name: each for name, each in parameters.items() if not each.moved}
        if not self._rate:
            return [] if self._warming_up else list(still)
        noise = self.NOISE * max((each.applied_gradient for each in parameters.values()), default=0)
        pushed = {name: each for name, each in still.items() if each.applied_gradient > noise}
        most_moved = len(still) < len(parameters) / 2
        return [name for name, each in pushed.items() if not self._is_excused(each, most_moved)]

    def _rounds_away(self, parameter: Parameter) -> bool:
        gradient = parameter.applied_gradient
        update = self._rate * (gradient / (gradient + self.ADAM_EPSILON) if self._traits.is_adaptive else gradient)
        return update < self.MARGIN * parameter.resolution

    def _is_excused(self, parameter: Parameter, most_moved: bool) -> bool:
        is_harmless = self._traits.has_master_weights if parameter.is_half else most_moved
        return self._rounds_away(parameter) and (self._warming_up or is_harmless)

    def _problem(self, faulty: list[str], parameters: dict[str, Parameter], step: Step) -> Problem:
        first = parameters[faulty[0]]
        if not self._rate:
            cause = "The learning rate was 0 in every step. Check the schedule, and its number of steps."
        elif not self._rounds_away(first):
            cause = "Usual causes: the optimizer was made before them or without them, or something resets them."
        elif first.is_half:
            cause = "Their updates round away in 16 bits. Keep what trains in float32, and leave the rest to autocast."
        else:
            cause = f"A learning rate of {self._rate:.2g} is too small to change them."
        count = f"{len(faulty)} of {len(parameters)}"
        return Problem(f"{count} trainable tensors never moved in {step.taken} steps: {some(faulty)}. {cause}")


class FrozenMoved(Guard):
    name = "frozen_moved"
    reads_weights = True

    def after_step(self, step: Step) -> Problem | None:
        parameters = merged(step)
        following = bystanders(parameters)
        frozen = {name for name, each in parameters.items() if not (each.trainable_steps or each.is_state)}
        changed = [name for name, each in parameters.items() if each.moved and (name in following or name in frozen)]
        if not changed:
            return None
        if not (moved := [name for name in changed if name not in following]):
            return Problem(
                f"Weights that are not trained have changed, as an averaged teacher's do: {some(changed)}.", "note"
            )
        return Problem(
            f"Frozen weights have changed: {some(moved)}. Usual causes: a stale gradient on a tensor that the "
            "optimizer still holds, storage shared with one that trains, or an update in place."
        )

    at_end = after_step


class RankDrift(Guard):
    name = "rank_drift"
    reads_weights = True

    def after_step(self, step: Step) -> Problem | None:
        if len(step.shares) == 1:
            raise NotNeeded("there is one rank")
        if not step.traits.is_replicated:
            raise NotNeeded("each rank holds other weights")
        for rank, theirs in enumerate(step.parameters[1:], 1):
            ours = step.parameters[0]
            both = [name for name in ours if name in theirs and not (ours[name].is_bystander or ours[name].is_state)]
            if any(ours[name].layout != theirs[name].layout for name in both):
                raise NotNeeded("each rank holds other weights")
            if apart := [name for name in both if ours[name].fingerprint != theirs[name].fingerprint]:
                what = f"The weights of ranks 0 and {rank} have drifted apart: {some(apart)}."
                if step.traits.averages_weights:
                    return Problem(f"{what} That is harmless in a job that averages them, as local SGD does.", "note")
                return Problem(
                    f"{what} Usual causes: no DistributedDataParallel around the model, calling model.module or "
                    "no_sync(), which skips the exchange of gradients, a tensor that was added or unfrozen after "
                    "wrapping, a trainable layer that the loss does not use, or a learning rate or an update that "
                    "differs by rank."
                )
        return None

    at_end = after_step


def without_a_group(ranks: int) -> Problem:
    return Problem(
        f"The job was launched on {ranks} ranks, but has no process group, so each rank trains a model of its own. "
        "Unless that is meant, call init_process_group, and wrap the model in DistributedDataParallel.",
        "note",
    )


GUARDS = [RankDrift, FrozenMoved, NoGradient, Unmoved]
