"""Run cells across the axes, and judge each against what the cases say must happen."""

import argparse
import contextlib
import re
import shlex
import time
from dataclasses import replace
from pathlib import Path

from harness.cli import common
from harness.config import arguments, secrets
from harness.config.plan import Task, plan_matrix, repeated
from harness.envs import machine
from harness.errors import InputError
from harness.matrix.cells import Cell
from harness.matrix.shards import shard
from harness.matrix.verdicts import exit_status
from harness.reports import results, terminal
from harness.reports.console import out, say
from harness.reports.publish import publish
from harness.runner import folders
from harness.runner.cell import Options
from harness.runner.execute import execute

_EXPECTED = {"correct": "pass", "control": "pass", "fix": "fix", "broken": "fail", "failed-advice": "fail"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="SCENARIO | axis=a,b | key=value", help="default: every scenario")
    common.add_out(parser)
    parser.add_argument("--jobs", type=common.positive, metavar="N", help="cells at once (default: cores; 1 on GPUs)")
    parser.add_argument("--cold", action="store_true", help="start each cell in a new interpreter")
    parser.add_argument("--repeat", type=common.positive, default=1, metavar="N", help="run each cell N times")
    parser.add_argument("--shard", type=_share, metavar="I/N", help="run part I of N, counted from 1")
    parser.add_argument("--failed", type=Path, metavar="DIR", help="run again the unexpected and error cells of DIR")
    parser.add_argument("--all", action="store_true", help="run the extended slices too")
    parser.add_argument("--strict", action="store_true", help="exit 1 if a cell is unsupported")
    parser.add_argument("--dry-run", action="store_true", help="list the cells, and run nothing")


def main(options: argparse.Namespace) -> int:
    planned = _failed(options) if options.failed else plan_matrix(arguments.parse(options.words), options.all)
    tasks = repeated(planned, options.repeat)
    if options.shard:
        own = shard({task.cell: task.expectation for task in tasks}, *options.shard)
        tasks = [task for task in tasks if task.cell in own]
    tasks = secrets.withheld(tasks)
    common.warn_of_other_dtype(tasks)
    if options.dry_run:
        for task in tasks:
            out.print(f"{_EXPECTED[task.expectation.role]:<5}{task.cell.id}")
        say(f"{len(tasks)} cells")
        return 0 if tasks else 3
    with folders.claim(options.out, "matrix") as folder:
        started = time.monotonic()
        cells, refused = _run(tasks, folder, options)
        publish(cells, folder)
        terminal.print_matrix(cells, folder, time.monotonic() - started)
    return 2 if refused else exit_status([cell["verdict"] for cell in cells], options.strict)


def _share(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f'takes I/N with I from 1 to N, such as 1/4, not "{text}"')
    return int(found[1]), int(found[2])


def _failed(options: argparse.Namespace) -> list[Task]:
    """Each cell by its own rerun command. The command line filters them, and adds to their keys."""
    given = arguments.parse(options.words)
    tasks: dict[Cell, Task] = {}
    for cell in results.read(options.failed):
        selection = given.axes | ({"scenario": given.scenarios} if given.scenarios else {})
        if cell["verdict"] in ("unexpected", "error") and all(cell[key] in selection[key] for key in selection):
            words = shlex.split(cell["rerun"])[2:]
            options.cold |= "--cold" in words
            own = arguments.parse(word for word in words if word != "--cold")
            own.overrides.update(given.overrides)
            for task in plan_matrix(own):
                tasks.setdefault(task.cell, replace(task, position=cell.get("position", 0)))
    if not tasks:
        say(f"Nothing in {options.failed} is to be run again.")
    return list(tasks.values())


def _run(tasks: list[Task], folder: Path, options: argparse.Namespace) -> tuple[list[results.Record], bool]:
    """The cells' records, and whether a job refused its input."""
    on_gpus = machine.has_nvidia_driver() and any(task.config["device"] != "cpu" for task in tasks)
    on_cluster = any(task.config["executor"]["kind"] != "local" for task in tasks)
    at_once = len(tasks) if on_cluster else 1 if on_gpus else machine.cores()
    how = Options(say, jobs=options.jobs or at_once, cold=options.cold)
    where = {task.cell: folder / "cells" / task.cell.folder_name for task in tasks}
    finished: dict[Cell, results.Record] = {}
    cells: list[results.Record] = []
    refused = False
    # Then what the first cell refuses, all would.
    alike = len({(task.cell.scenario, task.cell.stack) for task in tasks}) == 1
    results.write(folder, cells)
    say(f"Running {len(tasks)} cells, {how.jobs} at a time.")
    with contextlib.closing(execute(tasks, where, how)) as running:
        for result in running:
            if result.refused_at_once and alike and not finished:
                running.close()
                common.discard(folder)
                raise InputError(result.refusal)
            task = result.run.task
            finished[task.cell] = results.record(result, folder, task.command("matrix", *["--cold"] * options.cold))
            cells = [finished[each.cell] for each in tasks if each.cell in finished]
            results.write(folder, cells)
            terminal.print_line(finished[task.cell], len(finished), len(tasks))
            refused |= result.refusal is not None
    return cells, refused
