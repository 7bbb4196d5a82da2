from concurrent.futures import ThreadPoolExecutor
from threading import Event

from harness.controller.runner.gpus import Gpus


def test_cells_side_by_side_get_other_gpus_and_a_third_waits():
    gpus, asked = Gpus(), Event()

    def third():
        asked.set()
        with gpus.lease(2, of=3) as own:
            return own

    with ThreadPoolExecutor() as pool, gpus.lease(1, of=3) as first:
        with gpus.lease(2, of=3) as second:
            waiting = pool.submit(third)
            asked.wait()
            assert (first, second, waiting.done()) == ([0], [1, 2], False)
        assert waiting.result() == [1, 2]
