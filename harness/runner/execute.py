"""Runs cells side by side, and judges each as soon as that is possible."""

import json
import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from harness.config.plan import Task, inputs
from harness.envs import cache, machine
from harness.envs.images.access import Access
from harness.envs.prepare import entry_script
from harness.matrix.cells import Cell
from harness.matrix.outcomes import Outcome
from harness.matrix.verdicts import Judgement, judge
from harness.runner import folders
from harness.runner.collect import collect
from harness.runner.launch import Launcher, Start
from harness.runner.places import Place, find_places
from harness.worker.events import Event, EventReader
from harness.worker.order import Order, events_file


@dataclass(frozen=True)
class Options:
    say: cache.Say
    jobs: int = 1
    cold: bool = False
    resume: bool = False
    entry: str = "main"
    follow: Callable[[Task, Event], None] | None = None  # is given the main rank's events as they come


@dataclass(frozen=True)
class Run:
    task: Task
    folder: Path
    outcome: Outcome
    device: str | None = None
    launch: str | None = None
    started: datetime = field(default_factory=lambda: datetime.now().astimezone())
    seconds: float = 0.0


@dataclass(frozen=True)
class Result:
    run: Run
    judgement: Judgement

    @property
    def refusal(self) -> str | None:
        """The job's own complaint about its input, unless a case expects just that."""
        failure = self.run.outcome.failure
        refused = failure and failure.type == "InputError" and self.judgement.verdict == "unexpected"
        return failure.message if failure and refused else None

    @property
    def refused_at_once(self) -> bool:
        """Before any work, so that its folder holds nothing worth keeping."""
        failure = self.run.outcome.failure
        return bool(self.refusal and failure and failure.phase == "setup")


def execute(tasks: Sequence[Task], where: Mapping[Cell, Path], options: Options) -> Generator[Result, None, None]:
    """Yields each result as it comes. Closing the generator ends whatever is still running."""
    with cache.in_use():
        places = find_places(tasks, options.say)
        launcher = Launcher(entry_script(options.say))
        pool = ThreadPoolExecutor(options.jobs)
        try:
            running = [
                pool.submit(_run, task, places[task.cell], where[task.cell], launcher, options) for task in tasks
            ]
            judged: dict[Cell, Judgement] = {}
            waiting: list[Run] = []
            for finished in as_completed(running):
                waiting.append(finished.result())
                # Newest first: it may be the broken cell that the others wait for.
                for run in waiting[::-1]:
                    task = run.task
                    if all(cell in judged for cell in task.expectation.fixes):
                        waiting.remove(run)
                        asked = task.asked | {"device": run.device}
                        judged[task.cell] = judge(task.expectation, asked, run.outcome, judged)
                        yield Result(run, judged[task.cell])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            launcher.close()
            pool.shutdown()


def _run(task: Task, place: Place | Outcome, folder: Path, launcher: Launcher, options: Options) -> Run:
    if isinstance(place, Outcome):
        folder.mkdir(parents=True, exist_ok=True)
        return Run(task, folder, place)
    order = Order(
        cell={"scenario": task.cell.scenario, **task.cell.axes},
        config=task.config,
        out=str(folder),
        scenario_folder=str(task.scenario.folder),
        framework=task.scenario.file.framework,
        device=place.device,
        ranks=task.ranks,
        processes=task.processes,
        micro_batch_size=task.micro_batch_size,
        deepspeed=task.deepspeed,
        entry=options.entry,
        resume=options.resume,
    )
    threads = task.config["threads"] or max(machine.cores() // task.processes, 1)
    variables = place.environment.worker_variables(place.device, task.ranks, threads)
    own = {name: value if isinstance(value, str) else json.dumps(value) for name, value in task.config["env"].items()}
    variables |= own | _joined_paths(variables, own)
    forkable = place.environment.locked and place.environment.image is None and place.device == "cpu"
    warm = forkable and not (options.cold or task.config["cold"])
    read = [task.scenario.folder, *(Path(path) for _, path in inputs(task) if Path(path).is_absolute())]
    start = Start(order, place.environment, variables, Access(tuple(read), (folder,)))
    events = EventReader(events_file(order.logs, 0))

    def poll() -> None:
        for event in events.new() if options.follow else ():
            assert options.follow is not None
            options.follow(task, event)

    started, clock = datetime.now().astimezone(), time.monotonic()
    with folders.laid_out(order):
        launch, seen_out = launcher.launch(start, warm, poll)
    outcome = collect(order.logs, task.processes, seen_out)
    return Run(task, folder, outcome, place.device, launch, started, time.monotonic() - clock)


def _joined_paths(ours: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """The user's PYTHONPATH comes after ours, which holds the pins."""
    both = "PYTHONPATH" in ours and "PYTHONPATH" in own
    return {"PYTHONPATH": os.pathsep.join([ours["PYTHONPATH"], own["PYTHONPATH"]])} if both else {}
