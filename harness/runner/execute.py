"""Has an executor run the cells, and judges each as soon as that is possible."""

import contextlib
import importlib
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.config.plan import Task
from harness.matrix import agreement
from harness.matrix.cells import Cell
from harness.matrix.verdicts import Judgement, judge
from harness.runner.cell import Options, Run


@dataclass(frozen=True)
class Result:
    run: Run
    judgement: Judgement
    reference: Cell | None = None  # that it was compared with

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


def execute(
    tasks: Sequence[Task],
    where: Mapping[Cell, Path],
    options: Options,
    earlier: Mapping[Cell, Mapping[str, Any]] | None = None,
) -> Generator[Result, None, None]:
    """Yields each result as it comes. Closing the generator ends whatever is still running.

    `earlier` holds the records of the cells that an interrupted run has finished.
    """
    if not tasks:
        return
    executor = importlib.import_module(f"harness.runner.{tasks[0].config['executor']['kind']}")
    court = _Court(tasks, earlier or {})
    with contextlib.closing(executor.run_all(court.in_order(), where, options)) as runs:
        for run in runs:
            yield from court.hear(run)


class _Court:
    """A fix waits for its broken cells, and every cell for those that it must agree with."""

    def __init__(self, tasks: Sequence[Task], earlier: Mapping[Cell, Mapping[str, Any]]) -> None:
        self._tasks = tasks
        self._planned = {*(task.cell for task in tasks), *earlier}
        self._judged = {cell: Judgement(each["verdict"], each["reason"]) for cell, each in earlier.items()}
        self._traces = {cell: trace for cell, each in earlier.items() if (trace := agreement.recorded(each))}
        self._waiting_for: dict[Cell, list[Run]] = defaultdict(list)

    def in_order(self) -> list[Task]:
        """A finished cell that had to wait would be lost if the run were killed, so what it needs starts before it."""
        tasks = {task.cell: task for task in self._tasks}
        # The first cell of each stack goes ahead, so that their warm parents import side by side.
        firsts = {task.cell.stack: task for task in reversed(self._tasks)}
        ordered = [*reversed(firsts.values()), *self._tasks]
        return list({cell: tasks[cell] for task in ordered for cell in self._lineage(task.cell, tasks)}.values())

    def hear(self, run: Run) -> Iterator[Result]:
        task = run.task
        if awaited := next((cell for cell in self._needs(task) if cell not in self._judged), None):
            self._waiting_for[awaited].append(run)
            return
        found = self._compare(run)
        if found:
            guards = run.outcome.guards | {agreement.NAME: found.state}
            run = replace(run, outcome=replace(run.outcome, failure=found.failure, guards=guards))
        judgement = judge(task.expectation, task.asked | {"device": run.device}, run.outcome, self._judged)
        if found and judgement.verdict == "passed":
            judgement = replace(judgement, reason=judgement.reason + found.words)
        self._judged[task.cell] = judgement
        yield Result(run, judgement, agreement.partners(task.cell, self._planned)[0] if found else None)
        for waiting in self._waiting_for.pop(task.cell, []):
            yield from self.hear(waiting)

    def _lineage(self, cell: Cell, tasks: Mapping[Cell, Task]) -> Iterator[Cell]:
        if cell in tasks:
            for needed in self._needs(tasks[cell]):
                yield from self._lineage(needed, tasks)
            yield cell

    def _needs(self, task: Task) -> list[Cell]:
        partners = agreement.partners(task.cell, self._planned) if task.config["guards"][agreement.NAME] else ()
        return [cell for cell in (*partners, *task.expectation.fixes) if cell in self._planned]

    def _compare(self, run: Run) -> agreement.Agreement | None:
        cell, outcome = run.task.cell, run.outcome
        if outcome.failure or outcome.unsupported or outcome.error or not run.task.config["guards"][agreement.NAME]:
            return None
        self._traces[cell] = agreement.Trace(outcome.metrics, outcome.basis, outcome.observed[0])
        return agreement.judge(cell, self._traces, self._planned)
