"""Run cells across the axes, and judge each against what the cases say must happen."""

import argparse
import contextlib
import time
from pathlib import Path

from harness.cli import common
from harness.config import arguments
from harness.config.plan import Task, plan_matrix, repeated
from harness.envs import machine
from harness.errors import InputError
from harness.matrix.cells import Cell
from harness.matrix.verdicts import exit_status
from harness.reports import results, terminal
from harness.reports.console import out, say
from harness.runner import folders
from harness.runner.execute import Options, execute

_EXPECTED = {"correct": "pass", "control": "pass", "fix": "fix", "broken": "fail", "failed-advice": "fail"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="SCENARIO | axis=a,b | key=value", help="default: every scenario")
    common.add_out(parser)
    parser.add_argument("--jobs", type=common.positive, metavar="N", help="cells at once (default: cores; 1 on GPUs)")
    parser.add_argument("--cold", action="store_true", help="start each cell in a new interpreter")
    parser.add_argument("--repeat", type=common.positive, default=1, metavar="N", help="run each cell N times")
    parser.add_argument("--all", action="store_true", help="run the extended slices too")
    parser.add_argument("--strict", action="store_true", help="exit 1 if a cell is unsupported")
    parser.add_argument("--dry-run", action="store_true", help="list the cells, and run nothing")


def main(options: argparse.Namespace) -> int:
    parsed = arguments.parse(options.words)
    tasks = repeated(plan_matrix(parsed, options.all), options.repeat)
    common.warn_of_other_dtype(tasks)
    if options.dry_run:
        for task in tasks:
            out.print(f"{_EXPECTED[task.expectation.role]:<5}{task.cell.id}")
        say(f"{len(tasks)} cells")
        return 0 if tasks else 3
    with folders.claim(options.out, "matrix") as folder:
        started = time.monotonic()
        cells, refused = _run(tasks, folder, options)
        terminal.print_matrix(cells, folder, time.monotonic() - started)
    return 2 if refused else exit_status([cell["verdict"] for cell in cells], options.strict)


def _run(tasks: list[Task], folder: Path, options: argparse.Namespace) -> tuple[list[results.Record], bool]:
    """The cells' records, and whether a job refused its input."""
    on_gpus = machine.has_nvidia_driver() and any(task.config["device"] != "cpu" for task in tasks)
    how = Options(say, jobs=options.jobs or (1 if on_gpus else machine.cores()), cold=options.cold)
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
