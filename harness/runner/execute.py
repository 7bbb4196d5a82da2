"""Has an executor run the cells, and judges each as soon as that is possible."""

import contextlib
import importlib
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.plan import Task
from harness.matrix.cells import Cell
from harness.matrix.verdicts import Judgement, judge
from harness.runner.cell import Options, Run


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
    if not tasks:
        return
    executor = importlib.import_module(f"harness.runner.{tasks[0].config['executor']['kind']}")
    judged: dict[Cell, Judgement] = {}
    waiting: list[Run] = []
    with contextlib.closing(executor.run_all(tasks, where, options)) as runs:
        for finished in runs:
            waiting.append(finished)
            # Newest first: it may be the broken cell that the others wait for.
            for run in waiting[::-1]:
                task = run.task
                if all(cell in judged for cell in task.expectation.fixes):
                    waiting.remove(run)
                    judged[task.cell] = judge(
                        task.expectation, task.asked | {"device": run.device}, run.outcome, judged
                    )
                    yield Result(run, judged[task.cell])
