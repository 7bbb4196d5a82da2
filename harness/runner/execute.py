"""Runs cells side by side, and judges each as soon as that is possible."""

import json
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from harness.config.plan import Task
from harness.envs import cache, machine
from harness.envs.environment import Environment, entry_script, prepare
from harness.errors import BuildError, Unsupported
from harness.matrix.cells import Cell
from harness.matrix.outcomes import Outcome
from harness.matrix.verdicts import Judgement, judge
from harness.runner import folders
from harness.runner.collect import collect
from harness.runner.launch import Launcher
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


@dataclass(frozen=True)
class _Place:
    environment: Environment
    device: str


def execute(tasks: Sequence[Task], where: Mapping[Cell, Path], options: Options) -> Generator[Result, None, None]:
    """Yields each result as it comes. Closing the generator ends whatever is still running."""
    with cache.in_use():
        places = _places(tasks, options.say)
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


def _places(tasks: Sequence[Task], say: cache.Say) -> dict[Cell, _Place | Outcome]:
    """Where each cell will run, or why it cannot. Every stack is built before the first cell starts."""
    places: dict[Cell, _Place | Outcome] = {}
    environments: dict[str, Environment | BuildError] = {}

    def environment_of(task: Task) -> Environment:
        key = cache.key(task.cell.stack, task.config["stack"], task.config["python"], task.config["pins"])
        if key not in environments:
            try:
                environments[key] = prepare(task.cell.stack, task.config, say)
            except BuildError as error:
                environments[key] = error
        if isinstance(found := environments[key], BuildError):
            raise found
        return found

    for task in tasks:
        try:
            if task.config["device"] == "cuda" and not machine.has_nvidia_driver():
                raise Unsupported("device=cuda needs an NVIDIA GPU and its driver, and this machine has none.")
            places[task.cell] = _place(task, environment_of(task))
        except Unsupported as reason:
            places[task.cell] = Outcome(unsupported=str(reason))
        except BuildError as error:
            places[task.cell] = Outcome(error=str(error))
    return places


def _place(task: Task, environment: Environment) -> _Place:
    if missing := environment.missing(task.scenario.file.imports):
        raise BuildError(f"{environment.python} lacks {', '.join(missing)}. Install that, or choose another stack.")
    if task.deepspeed is not None and environment.missing(["deepspeed"]):
        raise Unsupported(f"parallel={task.cell.parallel} needs deepspeed, which {environment.python} lacks.")
    device = task.config["device"]
    if device == "cpu" or (device == "auto" and not environment.gpus()):
        return _Place(environment, "cpu")
    if environment.gpus() < task.ranks:
        raise Unsupported(
            f"parallel={task.cell.parallel} needs {task.ranks} GPUs, and the stack's torch sees {environment.gpus()}. "
            "Set ranks, stack.build=cuda or device=cpu."
        )
    return _Place(environment, "cuda")


def _run(task: Task, place: _Place | Outcome, folder: Path, launcher: Launcher, options: Options) -> Run:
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
    variables |= {
        name: value if isinstance(value, str) else json.dumps(value) for name, value in task.config["env"].items()
    }
    warm = place.environment.locked and place.device == "cpu" and not (options.cold or task.config["cold"])
    events = EventReader(events_file(order.logs, 0))

    def poll() -> None:
        for event in events.new() if options.follow else ():
            assert options.follow is not None
            options.follow(task, event)

    started, clock = datetime.now().astimezone(), time.monotonic()
    with folders.laid_out(order):
        launch, seen_out = launcher.launch(order, place.environment, variables, warm, poll)
    outcome = collect(order.logs, task.processes, seen_out)
    return Run(task, folder, outcome, place.device, launch, started, time.monotonic() - clock)
