"""Runs one cell on this machine."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from harness.config.plan import Task, inputs
from harness.envs import cache, machine
from harness.envs.images.access import Access
from harness.matrix.outcomes import Outcome
from harness.runner import folders
from harness.runner.collect import collect
from harness.runner.launch import Launcher, Start
from harness.runner.places import Place
from harness.worker import secrets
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


def run_cell(task: Task, place: Place | Outcome, folder: Path, launcher: Launcher, options: Options) -> Run:
    if isinstance(place, Outcome):
        folder.mkdir(parents=True, exist_ok=True)
        return Run(task, folder, place)
    start = prepare_start(task, place, folder, options)
    forkable = place.environment.locked and place.environment.image is None and place.device == "cpu"
    warm = forkable and not (options.cold or task.config["cold"])
    events = EventReader(events_file(start.order.logs, 0))

    def poll() -> None:
        if options.follow:
            for event in events.new():
                options.follow(task, event)

    started, clock = datetime.now().astimezone(), time.monotonic()
    with folders.laid_out(start.order):
        launch, seen_out = launcher.launch(start, warm, poll)
        is_full = folders.is_full(folder)  # before the scratch folder is removed
    outcome = collect(start.order.logs, task.processes, seen_out)
    if (outcome.failure or outcome.error) and (is_full or _lacked_space(task, outcome)):
        said = outcome.failure or outcome.error
        outcome = replace(outcome, failure=None, error=f"A disk is full. Free some space, and add --resume. {said}")
    return Run(task, folder, outcome, place.device, launch, started, time.monotonic() - clock)


def _lacked_space(task: Task, outcome: Outcome) -> bool:
    """That says nothing about the job, unless its case is about just that."""
    failure, signature = outcome.failure, task.expectation.signature
    if failure is None or (signature and not signature.mismatch(failure)):
        return False
    return any(os.strerror(number) in failure.message for number in folders.NO_SPACE)


def prepare_start(task: Task, place: Place, folder: Path, options: Options) -> Start:
    order = Order(
        cell={"scenario": task.cell.scenario, **task.cell.axes},
        config=task.config,
        out=str(folder),
        scenario_folder=str(task.scenario.folder),
        patches=[str(task.scenario.patches[name]) for name in task.config["patches"]],
        framework=task.scenario.file.framework,
        device=place.device,
        ranks=task.ranks,
        processes=task.processes,
        micro_batch_size=task.micro_batch_size,
        deepspeed=task.deepspeed,
        entry=options.entry,
        resume=options.resume,
    )
    read = [task.scenario.folder, *map(Path, order.patches), *(Path(path) for _, path in inputs(task))]
    access = Access(tuple(path for path in read if path.is_absolute()), (folder,))
    return Start(order, place.environment, _variables(task, place, order), access)


def _variables(task: Task, place: Place, order: Order) -> dict[str, str]:
    threads = task.config["threads"] or max(machine.cores() // len(order.own_ranks), 1)
    variables = place.environment.worker_variables(place.device, task.devices_per_node, threads)
    if order.is_on_loopback:
        variables = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} | variables
    own = {name: value if isinstance(value, str) else json.dumps(value) for name, value in task.config["env"].items()}
    if "PYTHONPATH" in own and "PYTHONPATH" in variables:  # ours comes first, since it holds the pins
        own["PYTHONPATH"] = os.pathsep.join([variables["PYTHONPATH"], own["PYTHONPATH"]])
    return secrets.revealed(variables | own)
