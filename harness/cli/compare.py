"""List what differs between two runs. Exits 1 on a regression: a worse verdict, a moved loss or a lost cell."""

import argparse
from pathlib import Path

from harness.controller.reports import results
from harness.controller.reports.compare import differences
from harness.controller.reports.console import out, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="a run's folder, or its results.json")
    parser.add_argument("new", type=Path, metavar="NEW")


def main(options: argparse.Namespace) -> int:
    old, new = (results.read(given) for given in (options.old, options.new))
    found = differences(old, new)
    for section in sorted({each.section for each in found}):
        out.print(section, style="bold")
        for each in found:
            if each.section == section:
                mark, style = ("regression", "red") if each.is_regression else ("", "")
                out.print(f"  {mark:<11}{printable(each.text)}", style=style)
    regressions = sum(each.is_regression for each in found)
    out.print(f"{regressions or 'No'} regression{'s' * (regressions != 1)}, from {len(old)} cells to {len(new)}.")
    return int(regressions > 0)
