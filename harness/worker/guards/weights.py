"""Guards of what learns, and what must not."""

from __future__ import annotations

import re

from harness.worker.guards.facts import Guard, Parameter, Step, some
from harness.worker.guards.ledger import Blind, Idle

FIRST_READINGS = (1, 2, 4, 8)
STEPS_BETWEEN_READINGS = 100
# A layer behind others that start at zero, as LoRA's A is behind B, gets a gradient only once those have moved.
STEPS_TO_WAKE = 4
# An expert or a vision tower may wait for the batch that needs it.
STEPS_OF_PATIENCE = 100
_TOO_EARLY = "the run had too few steps to tell"


def are_read(taken: int) -> bool:
    return taken in FIRST_READINGS or taken % STEPS_BETWEEN_READINGS == 0


def trainable(step: Step) -> dict[str, Parameter]:
    """Over all ranks, of which each may see only its own part of a tensor, or its own batch's gradient."""
    merged = {}
    for name, first in step.parameters[0].items() if step.parameters else ():
        parts = [rank[name] for rank in step.parameters if name in rank]
        if first.trainable_steps:
            merged[name] = Parameter(
                trainable_steps=first.trainable_steps,
                gradient=max((part.gradient for part in parts if part.gradient is not None), default=None),
                applied_gradient=max(part.applied_gradient for part in parts),
                moved=any(part.moved for part in parts),
                resolution=max(part.resolution for part in parts),
                is_half=first.is_half,
            )
    return merged


class _OfTrainable(Guard):
    """Trips early if nothing learns at all. A few tensors that lag get the whole of a short run, or much of a long."""

    reads_weights = True

    def after_step(self, step: Step) -> str | None:
        return self._look(step, is_final=False)

    def at_end(self, step: Step) -> str | None:
        return self._look(step, is_final=step.number == step.taken)  # what a resumed run did before is not known

    def _look(self, step: Step, is_final: bool) -> str | None:
        parameters = trainable(step)
        if not parameters:
            raise Blind(_TOO_EARLY)
        suspects = faulty = self._faulty(parameters)
        if not is_final and (step.taken < STEPS_TO_WAKE or len(suspects) < len(parameters)):
            faulty = [name for name in suspects if parameters[name].trainable_steps >= STEPS_OF_PATIENCE]
        if suspects and not faulty:
            raise Blind(_TOO_EARLY)
        return self._problem(faulty, parameters, step) if faulty else None

    def _faulty(self, parameters: dict[str, Parameter]) -> list[str]:
        raise NotImplementedError

    def _problem(self, faulty: list[str], parameters: dict[str, Parameter], step: Step) -> str:
        raise NotImplementedError


class NoGradient(_OfTrainable):
    name = "no_gradient"

    def __init__(self) -> None:
        self._moving_steps = 0

    def after_step(self, step: Step) -> str | None:
        self._moving_steps += step.learning_rate > 0 and not step.skipped
        return super().after_step(step)

    def _faulty(self, parameters: dict[str, Parameter]) -> list[str]:
        if all(each.gradient is None for each in parameters.values()) and _any_moved(parameters):
            raise Blind("the weights are updated, and their gradients cleared, inside the training step")
        awake = self._moving_steps >= STEPS_TO_WAKE
        # Zero in one layer alone can follow from the architecture, as for the last layer's adapters of image tokens.
        alive = {_in_any_layer(name) for name, each in parameters.items() if each.gradient}

        def is_dead(name: str, each: Parameter) -> bool:
            if _in_any_layer(name) in alive:
                return each.gradient is None and "expert" not in name  # a router need not choose every one
            return each.gradient is None or (awake and each.trainable_steps >= STEPS_TO_WAKE)

        return [name for name, each in parameters.items() if is_dead(name, each)]

    def _problem(self, faulty: list[str], parameters: dict[str, Parameter], step: Step) -> str:
        return (
            f"{len(faulty)} of {len(parameters)} trainable tensors got no gradient in {step.taken} steps: "
            f"{some(faulty)}. Usual causes: a layer that the loss does not use, detach() or no_grad() on the way, or "
            "reentrant checkpointing behind frozen embeddings. Freeze what is not meant to learn."
        )


def _any_moved(parameters: dict[str, Parameter]) -> bool:
    return any(each.moved for each in parameters.values())


def _in_any_layer(name: str) -> str:
    return re.sub(r"\.\d+\.", ".", name)


class Unmoved(_OfTrainable):
    name = "unmoved"
    ADAM_EPSILON = 1e-8
    MARGIN = 8  # clipping and momentum make a real update smaller than its estimate
    NOISE = 1e-4  # of the largest gradient. That of an attention key's bias is zero but for rounding

    def __init__(self, adaptive: bool, has_master_weights: bool) -> None:
        self._adaptive, self._has_master_weights = adaptive, has_master_weights
        self._rate = 0.0
        self._applied = 0
        self._warming_up = True

    def after_step(self, step: Step) -> str | None:
        if not step.skipped:
            self._applied += 1
            self._warming_up = self._applied == 1 or step.learning_rate > self._rate
            self._rate = max(self._rate, step.learning_rate)
        return super().after_step(step)

    def _faulty(self, parameters: dict[str, Parameter]) -> list[str]:
        faulty = self._stuck(parameters)
        if not faulty and not _any_moved(parameters):
            raise Blind("no step was large enough to move a weight")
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
        update = self._rate * (gradient / (gradient + self.ADAM_EPSILON) if self._adaptive else gradient)
        return update < self.MARGIN * parameter.resolution

    def _is_excused(self, parameter: Parameter, most_moved: bool) -> bool:
        is_harmless = self._has_master_weights if parameter.is_half else most_moved
        return self._rounds_away(parameter) and (self._warming_up or is_harmless)

    def _problem(self, faulty: list[str], parameters: dict[str, Parameter], step: Step) -> str:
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
        return f"{count} trainable tensors never moved in {step.taken} steps: {some(faulty)}. {cause}"


class FrozenMoved(Guard):
    name = "frozen_moved"
    reads_weights = True

    def after_step(self, step: Step) -> str | None:
        moved = [
            name for rank in step.parameters for name, each in rank.items() if each.moved and not each.trainable_steps
        ]
        if not moved:
            return None
        return (
            f"Frozen weights have changed: {some(moved)}. Usual causes: a stale gradient on a tensor that the "
            "optimizer still holds, storage shared with one that trains, or an update in place."
        )

    at_end = after_step


class RankDrift(Guard):
    name = "rank_drift"
    reads_weights = True

    def __init__(self, replicated: bool) -> None:
        self._replicated = replicated

    def after_step(self, step: Step) -> str | None:
        if len(step.shares) == 1:
            raise Idle("there is one rank")
        if not self._replicated:
            raise Idle("each rank holds other weights")
        for rank, theirs in enumerate(step.parameters[1:], 1):
            ours = step.parameters[0]
            if apart := [
                name for name in ours if name in theirs and ours[name].fingerprint != theirs[name].fingerprint
            ]:
                return (
                    f"The weights of ranks 0 and {rank} have drifted apart: {some(apart)}. Usual causes: calling "
                    "model.module or no_sync(), which skips the exchange of gradients, a tensor that was added or "
                    "unfrozen after wrapping, or a learning rate or an update that differs by rank."
                )
        return None

    at_end = after_step
