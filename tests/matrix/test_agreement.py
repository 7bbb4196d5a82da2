"""The tolerances of `agreement`, and its reasons not to compare."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.controller.matrix.agreement import Trace, compare
from harness.protocol.basis import Basis, Curves
from harness.protocol.findings import HELD, TRIPPED
from harness.protocol.observed import Observed


def curves(name="loss", step=None, off=0):
    """One value is `off`, as a share of itself."""
    values = {
        each: [(1 + off * ((each, at) == (name, step))) / 3 for at in (1, 2, 3)] for each in ("loss", "grad_norm")
    }
    return Curves(**values)


def trace(dtype="float32", off=(), replicas=None, **basis):
    usual = {"trains": True, "start": [0.5], "samples": [1, 2, 3], "rates": [0.1] * 3, "curves": curves(*off)}
    return Trace(Basis(**usual | basis), Observed(dtype=dtype, replicas=replicas))


def reference(dtype="float32", drift=0):
    """Rounding moves its first loss by `drift`."""
    return trace(rounded={dtype: curves("loss", 1, drift)})


@pytest.mark.parametrize(
    ("dtype", "drift", "tolerance"),
    [
        ("float32", 0, 1e-5),
        ("float32", 1e-3, 4e-3),
        ("float32", 2e-2, 1e-2),
        ("bfloat16", 0, 2**-7),
        ("bfloat16", 2e-2, 8.8e-2),
        ("float16", 0, 2**-9),
    ],
)
def test_the_tolerance_grows_with_what_rounding_does_to_the_job(dtype, drift, tolerance):
    assert compare(trace(dtype, ("loss", 1, tolerance * 0.9)), reference(dtype, drift)).state == HELD
    assert compare(trace(dtype, ("loss", 1, tolerance * 1.1)), reference(dtype, drift)).failure.step == 1


@given(st.floats(0, 0.039), st.integers(1, 3), st.sampled_from([0.02, -0.02]), st.booleans())
def test_two_percent_in_fp32_always_trips(drift, step, off, was_measured):
    theirs = reference(drift=drift) if was_measured else trace()
    assert compare(trace(off=("loss", step, off)), theirs).failure.step == step


def test_a_job_that_rounding_throws_far_is_not_compared():
    found = compare(trace("bfloat16", ("loss", 1, 0.3)), reference("bfloat16", 0.2))
    assert (found.failure, found.state.reason) == (None, "rounding alone moves this job's numbers too far")


def test_losses_that_were_logged_with_four_decimals_may_differ_in_the_last():
    ours, theirs = (Curves([value] * 3, [1.0] * 3) for value in (0.1234, 0.1235))
    assert compare(trace(curves=ours), trace(curves=theirs, rounded={"float32": theirs})).state == HELD


@pytest.mark.parametrize(
    ("oddity", "reason"),
    [
        ({"chance": "the model draws random numbers"}, "random"),
        ({"replicas": 0}, "DataParallel"),
        ({"samples": []}, "no first step"),
        ({"samples": [None, 2, 3]}, "ragged"),
        ({"samples": [2, 1, 3]}, "other samples"),
        ({"start": [0.6]}, "other weights"),
        ({"curves": Curves()}, "no loss was logged"),
    ],
)
def test_reasons_not_to_compare(oddity, reason):
    found = compare(trace(off=("loss", 1, 0.5), **oddity), reference())
    assert (found.failure, found.state.status) == (None, "not checked")
    assert reason in found.state.reason


@pytest.mark.parametrize(
    "oddity",
    [{"samples": [1, 2, None]}, {"skipped": [False, True]}, {"rates": [0.1, 0.2]}, {"own_update": "it is its own"}],
)
def test_only_the_steps_before_a_harmless_difference_count(oddity):
    assert compare(trace("float16", ("loss", 3, 0.5), **oddity), reference("float16")).state == HELD
    assert compare(trace("float16", ("loss", 1, 0.5), **oddity), reference("float16")).state == TRIPPED


@pytest.mark.parametrize(
    ("dtype", "inputs", "state"),
    [
        ("bfloat16", [1.01, -2, 3.02], "tripped"),
        ("bfloat16", [3, 1, -2], "not checked"),
        ("float32", [1.01, -2, 3], "not checked"),
    ],
)
def test_inputs_that_differ_only_by_their_rounding_are_the_same_samples(dtype, inputs, state):
    ours = trace(dtype, ("loss", 1, 0.5), samples=[7, 8, 9], glimpses=[{"1 x (3,)": inputs}])
    assert compare(ours, trace(glimpses=[{"1 x (3,)": [1, -2, 3]}])).state.status == state


@pytest.mark.parametrize(("off", "cause"), [(1.0, "2 times as large"), (0.5, "Usual causes"), (-0.5, "Usual causes")])
def test_a_loss_that_is_a_whole_multiple_gets_its_own_cause(off, cause):
    assert cause in compare(trace(off=("loss", 1, off)), reference()).failure.message
