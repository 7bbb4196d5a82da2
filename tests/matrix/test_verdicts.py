from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.controller.matrix.cases import Expectation
from harness.controller.matrix.outcomes import Outcome
from harness.controller.matrix.signatures import Signature
from harness.controller.matrix.verdicts import Judgement, exit_status, judge
from harness.protocol.cells import Cell
from harness.protocol.observed import Observed
from harness.protocol.results import Failure, Verdict

ASKED = {"dtype": "float16", "parallel": "ddp", "ranks": 2}
SIGNATURE = Signature("exception", "RuntimeError", "Half")
DOCUMENTED = Failure("exception", "RuntimeError", "Half != float")
BROKEN_CELL = Cell("some", "broken")
BROKEN = Expectation("broken", "case", SIGNATURE)
FIX = Expectation("fix", "case", fixes=(BROKEN_CELL,))
AS_ASKED = Observed(**ASKED)
CLEAN = Outcome(observed=(AS_ASKED, AS_ASKED))

verdicts = st.sampled_from(get_args(Verdict))
observations = st.just(AS_ASKED) | st.builds(
    Observed,
    dtype=st.sampled_from([None, "float16", "float32"]),
    parallel=st.sampled_from([None, "ddp", "single"]),
    ranks=st.sampled_from([None, 1, 2]),
)
failures = st.sampled_from(
    [
        None,
        DOCUMENTED,
        Failure("exception", "RuntimeError", "out of memory"),
        Failure("exception", "ValueError", "Half != float"),
        Failure("crash", "SIGABRT", "Half"),
    ]
)
outcomes = st.builds(Outcome, failure=failures, observed=st.lists(observations, max_size=2).map(tuple))


def is_proven(outcome):
    return outcome.failure is None and bool(outcome.observed) and all(seen == AS_ASKED for seen in outcome.observed)


@given(outcomes)
def test_passed_needs_no_failure_and_every_setting_observed_on_every_rank(outcome):
    assert judge(Expectation(), ASKED, outcome, {}).verdict == ("passed" if is_proven(outcome) else "unexpected")


@given(outcomes)
def test_reproduced_needs_the_documented_failure_under_the_engine_that_was_asked_for(outcome):
    elsewhere = any(seen.parallel == "single" or seen.ranks == 1 for seen in outcome.observed)
    expected = "reproduced" if outcome.failure == DOCUMENTED and not elsewhere else "unexpected"
    assert judge(BROKEN, ASKED, outcome, {}).verdict == expected


@given(outcomes, verdicts)
def test_fixed_needs_a_pass_and_a_broken_cell_that_reproduced(outcome, broken):
    verdict = judge(FIX, ASKED, outcome, {BROKEN_CELL: Judgement(broken, "")}).verdict
    assert (verdict == "fixed") == (is_proven(outcome) and broken == "reproduced")
    assert verdict != "passed"


@pytest.mark.parametrize("broken", ["unsupported", "error", "unexpected"])
def test_a_fix_shares_the_fate_of_its_broken_cell(broken):
    assert judge(FIX, ASKED, CLEAN, {BROKEN_CELL: Judgement(broken, "")}).verdict == broken


@pytest.mark.parametrize(
    ("versions", "verdict"), [({"a-b": "1.0+cpu"}, "passed"), ({"a-b": "2.0"}, "unexpected"), ({}, "unexpected")]
)
def test_a_pin_must_be_the_version_that_ran(versions, verdict):
    outcome = Outcome(observed=(Observed(versions=versions),))
    assert judge(Expectation(), {"versions": ["A_b==1.0"]}, outcome, {}).verdict == verdict


def test_a_fix_whose_broken_cell_never_ran_is_unexpected():
    assert judge(FIX, ASKED, CLEAN, {}).verdict == "unexpected"


@pytest.mark.parametrize("expectation", [Expectation(), BROKEN, FIX])
def test_what_could_not_run_says_nothing_about_the_job(expectation):
    assert judge(expectation, ASKED, Outcome(unsupported="no GPU"), {}) == Judgement("unsupported", "no GPU")
    assert judge(expectation, ASKED, Outcome(error="no index"), {}) == Judgement("error", "no index")


@given(st.lists(verdicts, max_size=4), st.booleans())
def test_status_is_0_only_if_something_ran_and_nothing_went_wrong(found, strict):
    allowed = {"passed", "reproduced", "fixed"} | (set() if strict else {"unsupported"})
    assert (exit_status(found, strict) == 0) == (set(found) <= allowed and bool(set(found) - {"unsupported"}))


@pytest.mark.parametrize(
    ("found", "strict", "status"),
    [
        ([], False, 3),
        (["unsupported"], False, 3),
        (["unsupported"], True, 1),
        (["passed", "error"], False, 3),
        (["error", "unexpected"], False, 1),
    ],
)
def test_the_first_status_that_applies(found, strict, status):
    assert exit_status(found, strict) == status


@pytest.mark.parametrize(
    ("version", "failure", "verdict"),
    [("5.27.4", None, "unexpected"), ("4.57.1", None, "unsupported"), ("4.57.1", DOCUMENTED, "reproduced")],
)
def test_with_other_releases_a_case_that_does_not_fail_says_why(version, failure, verdict):
    expectation = Expectation("broken", "case", SIGNATURE, known_with=("transformers==5.27.*", "deepspeed==0.20.*"))
    outcome = Outcome(failure=failure, observed=(Observed(**ASKED, versions={"transformers": version}),))
    found = judge(expectation, ASKED, outcome, {})
    assert found.verdict == verdict
    assert ("transformers==5.27.* (here 4.57.1)" in found.reason) == (verdict == "unsupported")
