from math import nan

import pytest

from harness.worker.guards import GuardTripped, NonFinite


def test_a_non_finite_loss_trips_at_once_without_a_scaler():
    with pytest.raises(GuardTripped, match="loss is nan"):
        NonFinite(list, scaled=False).check_loss(1, nan)


def test_a_scaler_may_skip_a_few_steps_but_not_go_on_skipping():
    guard = NonFinite(list, scaled=True)
    for step, loss in enumerate([nan, nan, 2.0, nan, nan], 1):
        guard.check_loss(step, loss)
    with pytest.raises(GuardTripped) as tripped:
        guard.check_loss(6, nan)
    assert tripped.value.step == 6
