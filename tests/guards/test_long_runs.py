"""What a six-step job cannot reach. The guards know no framework, so they are given the facts of each step."""

import math
from dataclasses import replace

import pytest

from harness.guards.base import CannotCheck, Problem
from harness.guards.ledger import GuardTripped, Ledger
from harness.guards.old import numbers, samples, weights
from harness.protocol import events
from harness.protocol.findings import Finding
from harness.protocol.stream import EventReader, EventWriter
from harness.runtime.watch.histories import are_read
from harness.runtime.watch.steps import Parameter, Row, Share, Step, Traits

LEARNS = Parameter(gradient=0.1, applied_gradient=0.1, moved=True, resolution=1e-9)
UNUSED, LEFT_OUT = Parameter(), replace(LEARNS, moved=False)


def outcome(guard, steps):
    """The step at which it speaks, or else "end", "held" or "not checked". A step is given by what is odd in it."""
    state = "not checked"
    for number, facts in enumerate(steps, 1):
        step = replace(Step(number, number, 1, [Share(loss=1.0)], learning_rate=1e-3), **facts)
        try:
            if guard.after_step(step):
                return number
            state = "held"
        except CannotCheck:
            pass
    try:
        return "end" if guard.at_end(step) else state
    except CannotCheck:
        return state


def with_weights(count, parameters, **facts):
    for taken in range(1, count + 1):
        read = {name: replace(each, trainable_steps=taken) for name, each in parameters.items()}
        yield {"parameters": [read] if are_read(taken) or taken == count else (), **facts}


def test_weights_are_read_often_at_first_and_then_rarely():
    assert list(filter(are_read, range(1, 301))) == [1, 2, 4, 8, 100, 200, 300]


@pytest.mark.parametrize(
    ("count", "parameters", "expected"),
    [
        (300, {"a": LEARNS, "b": UNUSED}, 100),
        (99, {"a": LEARNS, "b": UNUSED}, "end"),
        (300, {"a": Parameter(gradient=0.0), "b": Parameter(gradient=0.0)}, 4),
        (300, {"layers.0.w": LEARNS, "layers.1.w": UNUSED}, 100),
        (300, {"moe.experts.0.w": LEARNS, "moe.experts.1.w": UNUSED}, "held"),
        (300, {"a": Parameter(moved=True)}, "not checked"),  # an optimizer that works inside the backward pass
    ],
)
def test_no_gradient_waits_for_a_few_tensors_but_not_for_all(count, parameters, expected):
    assert outcome(weights.NoGradient(), with_weights(count, parameters)) == expected


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [({"a": LEARNS, "b": LEFT_OUT}, 100), ({"a": LEFT_OUT}, 4), ({"a": LEARNS}, "held")],
)
def test_unmoved_waits_for_a_few_tensors_but_not_for_all(parameters, expected):
    assert outcome(weights.Unmoved(), with_weights(300, parameters)) == expected


def test_unmoved_cannot_tell_while_a_warm_up_moves_nothing():
    steps = [{**facts, "learning_rate": 1e-12 * n} for n, facts in enumerate(with_weights(8, {"a": LEFT_OUT}))]
    assert outcome(weights.Unmoved(), steps) == "not checked"


@pytest.mark.parametrize(
    ("pattern", "scale", "expected"),
    [
        ("x" * 15 + "." * 200, 2.0**32, "held"),
        ("x" * 50, 2.0**64, 40),
        ("x" * 50, 2.0**2, 3),  # at its floor
        ("." * 100 + "x" * 20, 2.0**16, 110),
        ("x." * 50, 2.0**32, 35),
        (("." * 19 + "x") * 10, 2.0**16, "held"),
    ],
)
def test_skipped_steps(pattern, scale, expected):
    steps = [
        {"skipped": mark == "x", "scale": max(scale / 2 ** pattern[:number].count("x"), 1)}
        for number, mark in enumerate(pattern, 1)
    ]
    assert outcome(numbers.SkippedSteps(), steps) == expected


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1, 0.1, 0.001] + [0] * 100, "held"),  # it has converged
        ([0.3, 0, 0] * 50, "held"),  # a hinge
        ([2] * 50 + [0] * 50, 70),
        ([2, 2, 0, 0, 0, 0], "end"),
        ([0, 0, 0, 0, 0.2, 0.1], "held"),  # the first groups of rewards tie
        ([0.2, -0.1, 0, 0, 0, 0], "held"),  # and so do a policy gradient's last
        ([0] * 50, 20),
        ([0, 0], "end"),
    ],
)
def test_zero_loss(losses, expected):
    steps = [{"shares": [Share(loss=loss, micro_batches=1)]} for loss in losses]
    assert outcome(numbers.ZeroLoss(), steps) == expected


FALLS = [8, 4, 2, 1, 0.1] + [0.01] * 10


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([*FALLS, 1, 10, 100, 200, 400], "end"),
        ([*FALLS, 100, 1000, 1000, 1000, *FALLS], "held"),  # a spike
        (FALLS + [8] * 10, "held"),  # another task
        ([1] * 10 + [100] * 10, "held"),  # a term that is weighed in later
        ([-1, *FALLS, *[400] * 5], "not checked"),
    ],
)
def test_divergence(losses, expected):
    steps = [{"shares": [Share(loss=loss, micro_batches=1)]} for loss in losses]
    assert outcome(numbers.Divergence(), steps) == expected


@pytest.mark.parametrize(("overflows", "scale", "expected"), [(1, None, 2), (2, 8.0, "held"), (3, 8.0, 4)])
def test_a_loss_may_overflow_twice_under_a_scaler(overflows, scale, expected):
    losses = [1, *[math.inf] * overflows, 1]
    assert outcome(numbers.NonFinite(), [{"shares": [Share(loss=each)], "scale": scale} for each in losses]) == expected


@pytest.mark.parametrize(("count", "learned", "expected"), [(100, 0, 64), (3, 0, "not checked"), (100, 1, "held")])
def test_end_of_text(count, learned, expected):
    step = {"shares": [Share(ends=1, ends_learned=learned)], "traits": Traits(has_end_token=True)}
    assert outcome(samples.EndOfText(), [step] * count) == expected


@pytest.mark.parametrize(("row", "expected"), [(9, "held"), (8, 1), (77, "not checked")])
def test_resume_tells_rows_of_another_step_from_new_ones(row, expected):
    again = {"number": 9, "shares": [Share(rows=[Row(row, row)])]}
    guard = samples.Resume()
    guard.remember({8: [8], 9: [9]})
    assert outcome(guard, [again]) == expected


@pytest.mark.parametrize("guard", [weights.RankDrift, samples.SameSamples])
def test_ranks_that_split_the_layers_may_read_the_same_and_hold_other_weights(guard):
    def steps(traits):
        weights = [{"a": Parameter(fingerprint=rank)} for rank in (0, 1)]
        for row in range(6):
            yield {"shares": [Share(rows=[Row(row, row)])] * 2, "parameters": weights, "traits": traits}

    assert outcome(guard(), steps(Traits())) in (1, 3)
    assert outcome(guard(), steps(Traits(is_replicated=False, splits_layers=True))) == "not checked"


def test_a_guard_that_has_given_up_never_claims_to_hold_but_can_still_trip(tmp_path):
    ledger = Ledger({"non_finite": True, "agreement": True}, EventWriter(tmp_path / "events"), stops=True)
    ledger.give_up(["non_finite"], "it failed")
    ledger.looked("non_finite", Problem("The loss is nan."))
    with pytest.raises(GuardTripped):
        ledger.stop_if_tripped()
    assert list(EventReader(tmp_path / "events").new()) == [
        events.Guard("non_finite", "not checked", "it failed"),
        events.Finding(Finding("non_finite", "fault", None, "The loss is nan.")),
    ]
