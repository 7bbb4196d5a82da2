"""The one cell of `harness watch`. Its command runs as typed, so it takes only the keys that change no setting."""

import os
import shlex
from collections.abc import Sequence

from harness.controller.config import arguments, catalog, command
from harness.controller.config.compose import Composer, Config
from harness.controller.config.plan import Task
from harness.controller.matrix.cases import Expectation
from harness.errors import InputError
from harness.protocol.cells import WATCH, Cell

_KEYS = ("guards.", "watchdog.", "train.max_steps", "script.writable")
_SHORTEST_START = 60.0  # seconds: the imports alone are a silence of many


def plan_watch(given: Sequence[str], words: Sequence[str] | None) -> Task:
    parsed = arguments.parse(given)
    if words is None or parsed.scenarios:
        example = shlex.join(words or parsed.scenarios or ["python", "train.py"])
        raise InputError(f"Only key=value pairs come before --, and the command follows it: harness watch -- {example}")
    for key in [*parsed.axes, *(key for key in parsed.overrides if not key.startswith(_KEYS))]:
        raise InputError(
            f"watch runs the command as it is, so it takes guards.*, watchdog.* and train.max_steps, and not {key}. "
            "`harness matrix` runs a command under other settings."
        )
    variables, rest = command.split_variables(words)
    command.require_found(rest[0], variables.get("PATH", os.environ.get("PATH")))
    composer = Composer(catalog.load_scenario(command.SCENARIO))
    texts = parsed.overrides | {f"env.{name}": value for name, value in variables.items()}
    texts[command.KEY] = shlex.join(rest)
    typed = composer.typed(texts)
    defaults: Config = {"guards.agreement": False, "guards.reported_numbers": False, "guards.preflight": False}
    if seconds := typed.get("watchdog.seconds"):
        defaults["watchdog.setup_seconds"] = max(seconds, _SHORTEST_START)
    cell = Cell(WATCH, stack="current")
    return Task(cell, composer.scenario, Expectation(), composer.config(cell, defaults, typed), 1, None, None, texts)
