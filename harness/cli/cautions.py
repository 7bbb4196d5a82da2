"""Warnings about a plan, which come before any work."""

import sys
from collections.abc import Iterable

from harness import paths
from harness.controller.config import arguments, project
from harness.controller.config.compose import FOR_THE_SCRIPT, leaves
from harness.controller.config.plan import Task, inputs


def warn_of_unread(tasks: list[Task]) -> None:
    """Of what Hydra would have read, and the harness has taken for somebody else's."""
    first = {task.cell.scenario: task for task in reversed(tasks)}.values()
    lines = []
    for task in first:
        is_left_aside = project.primary_file().is_file() and not (task.command or project.primary_scenarios())
        is_ours = paths.builtin("conf") == project.conf_folder().resolve()
        if is_left_aside and not is_ours and arguments.CONFIG_NAME not in task.overrides:
            lines.append(f"{project.primary_file()} is not read, since it has no line `scenario: NAME`.")
        for key, text in task.overrides.items():
            may_be_meant = key.startswith(FOR_THE_SCRIPT) or key in dict(inputs(task))
            if "${" in text and not may_be_meant and dict(leaves(task.config)).get(key) == text:
                lines.append(f"{key} stays as it was typed, since its ${{...}} names no key.")
    for line in dict.fromkeys(lines):
        print(f"Warning: {line}", file=sys.stderr)


def warn_of_other_dtype(tasks: Iterable[Task]) -> None:
    """Say now what the verdict would only say after the training."""
    for task in tasks:
        precision = task.config["precision"]
        computed = precision["weights"] if precision["autocast"] == "none" else precision["autocast"]
        if not (task.expectation.signature or task.is_brought) and computed != precision["dtype"]:
            print(
                f"Warning: with these precision.* settings {task.cell.id} computes in {computed}, so it cannot pass as "
                f"{precision['dtype']}. If you mean that, start from precision={computed}.",
                file=sys.stderr,
            )
            return
