"""What `harness run` remembers in `run.json`, so that `--resume` goes on with the same job."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.controller.config.compose import leaves
from harness.controller.config.plan import Task, inputs
from harness.errors import InputError
from harness.protocol import secrets
from harness.protocol.files import write_whole
from harness.readers.data import files_in

FILE_NAME = "run.json"
# These change how long a run goes on, where, and what it writes, but not the steps that it has taken.
_MAY_CHANGE = (
    *("train.max_steps", "train.epochs", "train.fused", "device", "threads", "python", "cold", "watchdog.", "guards."),
    *("stack.", "nodes.", "executor.", "trainer.save_", "trainer.eval_", "trainer.logging_", "trainer.report_to"),
    "limits.",
    "gpu.",
)


def remember(folder: Path, task: Task, finished: bool = False) -> None:
    """`results.json` cannot say whether the run has finished: it may be that of an earlier, shorter attempt."""
    restore(folder, _record(task) | {"finished": finished})


def restore(folder: Path, record: dict[str, Any]) -> None:
    write_whole(folder / FILE_NAME, json.dumps(record, indent=2))


def recall(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / FILE_NAME).read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"{folder} holds no run to resume: it has no readable {FILE_NAME}. Leave out --resume."
        ) from None


def changes(earlier: dict[str, Any], task: Task) -> list[str]:
    """The keys that differ from the earlier attempt's. Refuses those that would make it another job."""
    now = _record(task)
    require_same_data(earlier["sizes"], now["sizes"])
    # A key that only one side has is new in this release, unless the user added it.
    given = {*task.overrides, *task.composed, *task.cell.axes}
    now["settings"] = dict.fromkeys(earlier["settings"]) | now["settings"]  # one that was deleted has changed too
    changed = [
        key
        for key, value in now["settings"].items()
        if earlier["settings"].get(key, None if key in given else value) not in (value, secrets.revealed(value, key))
    ]
    own = task.scenario.file.resume_may_change
    if "trainer.report_to" in changed:
        own += ("pins",)  # the tracker's package
    for key in changed:
        if not (key.startswith(_MAY_CHANGE) or key in own or key.partition(".")[0] in own):
            raise InputError(
                f"The run began with {key}={earlier['settings'].get(key)}, and cannot go on with "
                f"{now['settings'][key]}. Leave that as it was, or choose another --out."
            )
    return changed


def data_sizes(tasks: Iterable[Task]) -> dict[str, int]:
    data = dict.fromkeys(path for task in tasks for key, path in inputs(task) if key.startswith("data."))
    return {path: sum(file.stat().st_size for file in files_in(Path(path))) for path in data}


def require_same_data(earlier: dict[str, int], now: dict[str, int]) -> None:
    for path, size in now.items():
        if earlier.get(path, size) != size:
            raise InputError(f"{path} has changed since the run began, so it cannot be resumed. Choose another --out.")


def _record(task: Task) -> dict[str, Any]:
    return {
        "format": 1,
        "arguments": task.words,
        "settings": {"scenario": task.cell.scenario, **task.cell.axes, **dict(leaves(task.config))},
        "sizes": data_sizes([task]),
    }
