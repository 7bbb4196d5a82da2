"""Run cells across the axes, and judge each against what the cases say must happen."""

import argparse
import contextlib
import re
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.cli import common
from harness.config import arguments, secrets
from harness.config.plan import Task, plan_matrix, repeated
from harness.envs import machine
from harness.errors import InputError
from harness.matrix.cells import Cell
from harness.matrix.shards import shard
from harness.matrix.verdicts import exit_status
from harness.reports import results, terminal
from harness.reports.console import out, say, short
from harness.reports.ledger import Ledger, finished_in
from harness.reports.publish import publish
from harness.runner import folders, resume_matrix
from harness.runner.cell import Options
from harness.runner.execute import execute

_EXPECTED = {"correct": "pass", "control": "pass", "fix": "fix", "broken": "fail", "failed-advice": "fail"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="SCENARIO | axis=a,b | key=value", help="default: every scenario")
    common.add_out(parser)
    parser.add_argument("--jobs", type=common.positive, metavar="N", help="cells at once (default: cores; 1 on GPUs)")
    parser.add_argument("--cold", action="store_true", help="start each cell in a new interpreter")
    parser.add_argument("--repeat", type=common.positive, metavar="N", help="run each cell N times")
    parser.add_argument("--shard", type=_share, metavar="I/N", help="run part I of N, counted from 1")
    parser.add_argument("--failed", type=Path, metavar="DIR", help="run again the unexpected and error cells of DIR")
    parser.add_argument("--resume", action="store_true", help="run the cells that the matrix in --out still lacks")
    parser.add_argument("--all", action="store_true", help="run the extended slices too")
    parser.add_argument("--strict", action="store_true", help="exit 1 if a cell is unsupported")
    parser.add_argument("--dry-run", action="store_true", help="list the cells, and run nothing")


def main(options: argparse.Namespace) -> int:
    remembered = _recall(options) if options.resume else None
    planned = _failed(options) if options.failed else plan_matrix(arguments.parse(options.words), options.all)
    planned = secrets.withheld(planned)
    tasks = repeated(planned, options.repeat or 1)
    if options.shard:
        own = shard({task.cell: task.expectation for task in tasks}, *options.shard)
        tasks = [task for task in tasks if task.cell in own]
    command = resume_matrix.describe(options.words, _flags(options), planned)
    if remembered:
        resume_matrix.require_same_command(remembered, command)
    common.warn_of_other_dtype(tasks)
    if options.dry_run:
        return _list(tasks, _finished(tasks, options.out.expanduser(), options) if options.resume else {})
    with folders.claim(options.out, "matrix", options.resume) as folder:
        started = time.monotonic()
        finished = _finished(tasks, folder, options)
        for task in tasks if options.resume else ():
            if task.cell not in finished:  # before anything is written, since it may be what filled the disk
                folders.start_afresh(_folder_of(task, folder))
        resume_matrix.remember(folder, command)
        try:
            cells = _run(tasks, finished, folder, options)
            publish(cells, folder)
        except (KeyboardInterrupt, SystemExit, OSError):
            say(f"To go on: {shlex.join(['harness', 'matrix', '--out', short(folder), '--resume'])}")
            raise
        terminal.print_matrix(cells, folder, time.monotonic() - started)
    return 2 if any(map(_refused, cells)) else exit_status([cell["verdict"] for cell in cells], options.strict)


def _share(text: str) -> list[int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f'takes I/N with I from 1 to N, such as 1/4, not "{text}"')
    return [int(found[1]), int(found[2])]


def _flags(options: argparse.Namespace) -> dict[str, Any]:
    flags = {name: getattr(options, name) for name in ("jobs", "cold", "shard", "all", "strict")}
    return flags | {"repeat": options.repeat or 1, "failed": options.failed and str(options.failed.absolute())}


def _recall(options: argparse.Namespace) -> dict[str, Any] | None:
    """Puts the earlier command beneath this one."""
    if not options.out:
        raise InputError("--resume needs --out DIR, the folder of the matrix to go on with.")
    remembered = resume_matrix.recall(options.out.expanduser())
    if remembered:
        names_scenarios = bool(arguments.parse(options.words).scenarios)
        options.words = [
            *(word for word in remembered["arguments"] if "=" in word or not names_scenarios),
            *options.words,
        ]
        for name, value in remembered["flags"].items():
            setattr(options, name, getattr(options, name, None) or value)
        options.failed = options.failed and Path(options.failed)
    return remembered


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


def _finished(tasks: list[Task], folder: Path, options: argparse.Namespace) -> dict[Cell, results.Record]:
    """The cells that need not run again. An `error` says nothing about its job."""
    records = {cell["id"]: cell for cell in finished_in(folder)}
    if records:
        reruns = {task.cell.id: _rerun(task, options) for task in tasks}
        resume_matrix.require_same_cells(list(records.values()), reruns)
    return {task.cell: cell for task in tasks if (cell := records.get(task.cell.id)) and cell["verdict"] != "error"}


def _list(tasks: list[Task], finished: dict[Cell, results.Record]) -> int:
    for task in tasks:
        if task.cell not in finished:
            out.print(f"{_EXPECTED[task.expectation.role]:<5}{task.cell.id}")
    say(f"{len(tasks) - len(finished)} cells")
    return 0 if tasks else 3


def _run(
    tasks: list[Task], finished: dict[Cell, results.Record], folder: Path, options: argparse.Namespace
) -> list[results.Record]:
    missing = [task for task in tasks if task.cell not in finished]
    how = Options(say, jobs=options.jobs or _at_once(tasks), cold=options.cold)
    where = {task.cell: _folder_of(task, folder) for task in tasks}
    # Then what the first cell refuses, all would.
    alike = len({(task.cell.scenario, task.cell.stack) for task in tasks}) == 1
    if options.resume:
        say(f"{len(finished)} of {len(tasks)} cells have finished.")
    say(f"Running {len(missing)} cells, {how.jobs} at a time.")
    ledger = Ledger(folder, (task.cell.id for task in tasks), finished.values())
    with contextlib.closing(ledger), contextlib.closing(execute(missing, where, how, earlier=finished)) as running:
        for result in running:
            if result.refused_at_once and alike and not ledger:
                running.close()
                if not options.resume:
                    common.discard(folder)
                raise InputError(result.refusal)
            cell = results.record(result, folder, _rerun(result.run.task, options))
            ledger.add(cell)
            terminal.print_line(cell, len(ledger), len(tasks))
    return ledger.cells


def _at_once(tasks: list[Task]) -> int:
    on_gpus = machine.has_nvidia_driver() and any(task.config["device"] != "cpu" for task in tasks)
    on_cluster = any(task.config["executor"]["kind"] != "local" for task in tasks)
    return len(tasks) if on_cluster else 1 if on_gpus else machine.cores()


def _folder_of(task: Task, folder: Path) -> Path:
    return folder / "cells" / task.cell.folder_name


def _rerun(task: Task, options: argparse.Namespace) -> str:
    return task.command("matrix", *["--cold"] * options.cold)


def _refused(cell: results.Record) -> bool:
    """Whether the job complained of its input, and no case expects that."""
    return cell["verdict"] == "unexpected" and (cell["failure"] or {}).get("type") == "InputError"
