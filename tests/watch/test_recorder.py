"""On a device that a read has to wait for, values are read for many steps at once."""

from harness.runtime.watch.activity import Activity
from harness.runtime.watch.exchange import Exchange
from harness.runtime.watch.recorder import Batch, Recorder
from harness.runtime.watch.steps import Traits


class Device:
    waits_for_device, is_inner_stage = True, False
    reader = property(lambda self: self)

    def add(self, *_):
        pass

    def traits(self):
        return Traits()


def test_a_long_run_waits_rarely_and_loses_no_step(tmp_path):
    options = {"in_lockstep": True, "has_known_end": True, "reads_weights": False}
    recorder, losses, waits = Recorder(Device(), Activity(), Exchange(tmp_path, 0, 1), 0, **options), [], set()
    for number in range(1, 111):
        recorder.add_batch(Batch(lambda loss=number: waits.add(recorder.number) or loss, dict))
        losses += [step.loss for step in recorder.end_step(number, 1, None)]
    losses += [step.loss for step in recorder.catch_up()]
    assert losses == list(range(1, 111))
    assert sorted(waits) == [1, 2, 4, 8, 33, 58, 83, 100, 110]
