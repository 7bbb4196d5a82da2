"""The cell that a command line asks for, where the Python and the processes are already given."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

from harness import paths
from harness.alone.launch import Launch
from harness.controller.config import arguments, secrets
from harness.controller.config.plan import Task, plan_run
from harness.controller.matrix.cases import Expectation
from harness.errors import InputError

_LAUNCHERS = {"torch": "torchrun", "paddle": "python -m paddle.distributed.launch"}


def plan(script: Path, words: list[str], launch: Launch) -> Task:
    if not script.with_name("scenario.yaml").is_file():
        raise InputError(f"{script} needs its scenario.yaml beside it.")
    paths.add_scenario(script.parent)
    name = script.parent.name
    parsed = arguments.parse([name, "stack=current", *launch.words, *words])
    if strays := parsed.scenarios[1:]:
        raise InputError(f'"{strays[0]}" is no key=value pair. --cfg prints the keys.')
    task = secrets.withheld(plan_run(parsed))[-1]
    if key := _needs_harness_run(task):
        raise InputError(
            f"{key} needs `harness run {name}`. Started like this, the job runs in {sys.executable} as it is, "
            "and no other process watches it."
        )
    # A case's variant just runs: its failure is raised, and not judged.
    return replace(task, config=task.config | {"python": sys.executable}, expectation=Expectation())


def check_processes(task: Task, launch: Launch) -> None:
    parallel, launcher = f"parallel={task.cell.parallel}", _LAUNCHERS[task.framework]
    if launch.ranks > 1 and launch.framework != task.framework:
        raise InputError(f"The ranks of a {task.framework} job are started by `{launcher}`.")
    if task.processes == launch.ranks:
        return
    if not task.engine.has_process_group:
        raise InputError(f"{parallel} is one process, and {launch.ranks} were started. Start it with plain `python`.")
    command = f"{launcher} --nproc_per_node={task.processes} {shlex.quote(sys.argv[0])} ..."
    raise InputError(
        f"{parallel} has ranks={task.processes} here, and this launch has {launch.ranks}. "
        f"Start it with `{command}`, or set ranks={launch.ranks}."
    )


def _needs_harness_run(task: Task) -> str | None:
    config = task.config
    asked = {
        f"stack={task.cell.stack}": config["stack"]["locked"],
        f"image={task.cell.image}": config["image"]["kind"] != "host",
        f"executor={config['executor']['kind']}": config["executor"]["kind"] != "local",
        "python": config["python"] not in (None, sys.executable),
        "pins": config["pins"],
        **{f"limits.{name}": value for name, value in config["limits"].items()},
        **{key: True for key in task.overrides if key.startswith(("watchdog.", "stack."))},
    }
    return next((key for key, value in asked.items() if value), None)
