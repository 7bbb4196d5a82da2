import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.controller.matrix.signatures import Signature
from harness.protocol.results import Failure

words = st.text("abcdef.()", min_size=1, max_size=6)
failures = st.builds(
    Failure,
    kind=st.sampled_from(["exception", "hang", "crash", "guard"]),
    type=words,
    message=words,
    frames=st.lists(words, max_size=5, unique=True).map(tuple),
    phase=st.sampled_from(["setup", "train", "exit"]),
    step=st.integers(1, 9),
)


def signature_of(failure):
    frames = tuple(f"^{re.escape(frame)}$" for frame in failure.frames)
    return Signature(failure.kind, failure.type, f"^{re.escape(failure.message)}$", frames, failure.phase, failure.step)


@given(failures)
def test_a_failure_matches_its_own_signature_whatever_frames_surround_it(failure):
    padded = tuple(each for frame in failure.frames for each in ("other", frame))
    assert signature_of(failure).mismatch(replace(failure, frames=(*padded, "other"))) is None


@given(failures, failures, st.sampled_from(["kind", "type", "message", "phase", "step"]))
def test_any_one_difference_is_a_mismatch_that_names_it(failure, other, name):
    changed = replace(failure, **{name: getattr(other, name)})
    mismatch = signature_of(failure).mismatch(changed)
    assert mismatch is None if changed == failure else name in mismatch


@given(failures.filter(lambda failure: len(failure.frames) > 1))
def test_frames_must_all_be_there_and_in_order(failure):
    assert signature_of(failure).mismatch(replace(failure, frames=failure.frames[::-1]))
    assert signature_of(failure).mismatch(replace(failure, frames=failure.frames[1:]))


@pytest.mark.parametrize("kind", ["exception", "hang", "crash", "guard"])
def test_a_signature_that_any_failure_would_match_is_refused(kind):
    with pytest.raises(ValueError, match="any failure would match"):
        Signature(kind)
