"""Run your own command as it is, with the guards looking at every Python below it."""

import argparse
import contextlib
import sys
from pathlib import Path

from harness.controller.config import secrets
from harness.controller.config.watch import plan_watch
from harness.controller.runner.watch import watch
from harness.protocol import gaps
from harness.protocol.findings import Finding
from harness.protocol.results import CellResult, Failure


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "harness watch [key=value ...] [--out DIR] -- COMMAND ..."
    parser.add_argument("words", nargs="*", metavar="key=value", help="guards.*, watchdog.* or train.max_steps")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the folder for the results (default: one in runs/)")


def main(options: argparse.Namespace) -> int:
    (task,) = secrets.withheld([plan_watch(options.words, options.command)])
    out = options.out and options.out.expanduser().absolute()
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        gaps.say(f"{options.out} cannot hold the results: {error.strerror}. They will stay in a temporary folder.")
    return watch(task, out, _Terminal())


class _Terminal:
    """It imports all of reports/ late, so that the job starts sooner."""

    def announce(self, files: Path) -> None:
        from harness.controller.reports.console import printable, short

        gaps.say(printable(f"the job is cut short, so it uploads nothing, and what it writes goes to {short(files)}."))

    def tell(self, found: Finding | Failure) -> None:
        from harness.controller.reports.console import printable

        if isinstance(found, Failure):
            text = f"the job seems to hang, and is left running. {found.message}"
        else:
            step = "" if found.step is None else f" at step {found.step}"
            where = f", {found.where}" if found.where else ""
            text = f"{found.level} from {found.guard}{step}{where}: {found.message}"
        gaps.say(printable(text), on_a_new_line=True)

    def store(self, cell: CellResult, folder: Path) -> None:
        from harness.controller.reports import results
        from harness.controller.reports.publish import publish

        results.write(folder, [cell])
        publish([cell], folder)

    def sum_up(self, cell: CellResult, folder: Path | None) -> None:
        from harness.controller.reports import terminal
        from harness.controller.reports.console import out, printable, short

        with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(OSError):  # the standard output is the job's
            terminal.print_watched(cell, folder)
            if folder and (folder / "work").is_symlink():
                out.print(printable(f"What the job wrote is in {short(folder / 'files')}."))
