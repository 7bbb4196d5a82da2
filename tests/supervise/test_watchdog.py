from harness.protocol.events import Phase, Progress
from harness.runtime.process.supervise.watchdog import Watchdog


def watchdog(*phases):
    dog = Watchdog(seconds=5, setup_seconds=100, now=0)
    for rank, name in enumerate(phases):
        dog.notice(rank, Phase(name), now=0)
    return dog


def test_silence_in_training_is_a_hang():
    assert watchdog("train").hung_for(4) is None
    assert watchdog("train").hung_for(6) == 6


def test_a_rank_that_loads_or_saves_gets_the_longer_limit():
    assert watchdog("train", "save").hung_for(99) is None
    assert watchdog("train", "save").hung_for(101) == 101


def test_a_job_that_has_shown_itself_slow_is_given_longer():
    dog = watchdog("train")
    dog.notice(0, Progress(), now=4)
    assert dog.hung_for(4 + 39) is None
    assert dog.hung_for(4 + 41) == 41


def test_a_limit_of_zero_never_runs_out():
    assert Watchdog(seconds=0, setup_seconds=0, now=0).hung_for(1e9) is None
