"""Runs a failed cell again under a finer trace, and its reference too, so that healthy cells pay nothing."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from harness.controller.matrix import agreement, origins
from harness.controller.matrix.origins import Seen
from harness.controller.matrix.outcomes import Outcome
from harness.controller.runner import trials
from harness.controller.runner.history import History
from harness.protocol import events
from harness.protocol.basis import Basis
from harness.protocol.spec import CellSpec, Trial, attached_events
from harness.protocol.traces import Tracing

Retrace = Callable[[Tracing, Trial | None], list[Seen]]


def with_origin(
    outcome: Outcome, own: Retrace | None, reference: Retrace | None, reference_basis: Basis | None
) -> Outcome:
    tracing = outcome.failure and origins.tracing_for(outcome.failure)
    if not (own and tracing and outcome.failure):
        return outcome
    trial = trials.calm(outcome) if tracing.kind == "sizes" else None  # as the two were compared
    is_wider = outcome.basis and reference_basis and agreement.takes_wider(outcome.basis, reference_basis)
    seen = own(tracing, trial and replace(trial, batch_times=len(outcome.observed) if is_wider else 1))
    theirs = reference(Tracing("sizes", tracing.step), trial) if reference and tracing.step and seen else []
    origin = origins.find(tracing, seen, theirs, outcome.observed[0].dtype if outcome.observed else None)
    where = outcome.failure.where or (origin.where if origin else None)
    return replace(outcome, failure=replace(outcome.failure, origin=origin, where=where))


def read(spec: CellSpec) -> list[Seen]:
    logs = spec.logs
    ranks = [History.read(logs, number) for number in range(spec.processes)]
    told = (rank.last(events.Traced) for rank in [*ranks, *map(History.of_attached, attached_events(logs))])
    return [msgspec.convert({"origin": each.origin, "layers": each.layers}, Seen) for each in told if each]
