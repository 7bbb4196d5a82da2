"""Make a failed cell of your own script a case: a regression test that reproduces on another machine."""

import argparse
import re
import shlex
import tempfile
from pathlib import Path

import jinja2
import msgspec
import yaml

from harness import paths
from harness.controller.config import catalog, command
from harness.controller.reports import results
from harness.controller.reports.console import printable, say
from harness.errors import InputError, choose
from harness.protocol.results import CellResult
from harness.tools.capture import case
from harness.tools.capture.case import Captured

_HOW_TO_FIX = """
# Add a fix, and the matrix verifies it. It may set script.path, script.args, script.command or pins.
# fixes:
#   {name}-fixed: {{advice: What to change., set: {{script.path: fixed.py}}}}
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the results of a run, or one cell's folder in them")
    parser.add_argument("name", metavar="NAME", help="of the new case")
    parser.add_argument("--cell", metavar="ID", help="where several have failed; the default is the first")


def main(options: argparse.Namespace) -> int:
    target = _free_folder(options.name)
    run, cell = _failed_cell(options.folder, options.cell)
    try:
        spec = msgspec.json.decode((run / cell.dir / "config.json").read_bytes(), type=case.Given)
    except (OSError, msgspec.DecodeError):
        raise InputError(f"{run / cell.dir} has no whole config.json. Name the folder in which the cell ran.") from None
    captured = case.of(options.name, cell, spec)
    _write(target, captured)
    say(f"Wrote {target}, from {cell.id}. Read its files before you share them: {', '.join(captured.bundle.files)}.")
    for name, reason in captured.bundle.left_out.items():
        say(f"Not copied, since {reason}: {name}. If the job needs it, put a small stand-in there.")
    if captured.bundle.has_removed_secrets:
        say("Secrets were taken out. If the job needs one, have it read an environment variable.")
    print(printable(_report(cell, captured, target)))
    return 0


def _free_folder(name: str) -> Path:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f'"{name}" cannot name a case. Use letters, digits, - and _.')
    scenario, target = catalog.load_scenario(command.SCENARIO), Path("scenarios", command.SCENARIO, "cases", name)
    if name in scenario.cases or name in scenario.variants or target.exists() or target.is_symlink():
        raise InputError(f'The name "{name}" is taken, and a case is never overwritten. Choose another.')
    return target


def _failed_cell(given: Path, wanted: str | None) -> tuple[Path, CellResult]:
    own = given.absolute()
    is_of_a_cell = own.parent.name == "cells" and not (own / results.FILE_NAME).exists()
    run = own.parent.parent if is_of_a_cell else given
    cells = {each.id: each for each in results.read(run) if not is_of_a_cell or Path(each.dir).name == own.name}
    chosen = [cells[choose("cell", wanted, cells)]] if wanted else list(cells.values())
    failed = sorted((each for each in chosen if each.failure), key=lambda each: each.verdict != "unexpected")
    if not failed:
        what = f"{chosen[0].id} did not fail" if len(chosen) == 1 else f"No cell in {given} failed"
        raise InputError(f"{what}, so there is nothing to capture.")
    if len(failed) > 1:
        say(f"{len(failed)} cells failed, and this is the first. --cell ID chooses another.")
    return results.folder_of(run), failed[0]


def _write(target: Path, captured: Captured) -> None:
    if catalog.CASE_FILE in captured.bundle.files:
        raise InputError(
            f"The job has a file named {catalog.CASE_FILE}, as its case must be. Rename it, and run again."
        )
    text = yaml.safe_dump(captured.case, sort_keys=False, allow_unicode=True, width=120)
    files = {**captured.bundle.files, catalog.CASE_FILE: (text + _HOW_TO_FIX.format(name=target.name)).encode()}
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=target.parent) as workshop:
        for name, contents in files.items():
            file = Path(workshop, target.name, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(contents)
            if contents.startswith(b"#!"):
                file.chmod(0o755)
        Path(workshop, target.name).rename(target)


def _report(cell: CellResult, captured: Captured, target: Path) -> str:
    assert cell.failure
    failure, words, origin = captured.bundle.cleaned(str(cell.failure)), shlex.join(captured.words), cell.failure.origin
    (axes,) = captured.case["broken"]["fails_in"]
    return jinja2.Template((paths.PACKAGE / "templates/capture.md.jinja").read_text("utf-8")).render(
        case=captured.case,
        failure=failure,
        command=words,
        fence=max("``", *re.findall("`+", failure + words), "", key=len) + "`",
        axes=" ".join(f"{axis}={value}" for axis, value in axes.items()),
        python=(cell.observed.versions or {}).get("python"),
        pins=captured.pins,
        origin=origin and ", ".join(filter(None, [origin.module, origin.op, origin.stage])),
        folder=target,
    )
