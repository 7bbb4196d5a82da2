"""The executor that runs cells side by side on this machine."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from harness.controller.config.plan import Task
from harness.controller.envs import cache
from harness.controller.envs.prepare import entry_script
from harness.controller.runner.cell import Options, Run, run_cell
from harness.controller.runner.launch import Launcher
from harness.controller.runner.places import find_places
from harness.protocol.cells import Cell


def run_all(tasks: Sequence[Task], where: Mapping[Cell, Path], options: Options) -> Generator[Run, None, None]:
    with cache.in_use():
        places = find_places(tasks, options.say)
        launcher = Launcher(entry_script(options.say))
        pool = ThreadPoolExecutor(options.jobs)
        try:
            running = [
                pool.submit(run_cell, task, places[task.cell], where[task.cell], launcher, options) for task in tasks
            ]
            yield from (finished.result() for finished in as_completed(running))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            launcher.close()
            pool.shutdown()
