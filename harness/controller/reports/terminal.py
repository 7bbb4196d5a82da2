"""Results in the terminal: a grid for each scenario, a line for each case, and what needs attention."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from harness.controller.reports import remarks, results
from harness.controller.reports.console import out, printable, short
from harness.controller.reports.explanations import print_known_cases
from harness.controller.reports.publish import PAGE
from harness.controller.reports.results import FILE_NAME, grouped
from harness.protocol.findings import HELD
from harness.protocol.results import CellResult

_STYLES = {
    "passed": "green",
    "reproduced": "magenta",
    "fixed": "cyan",
    "unsupported": "yellow",
    "unexpected": "bold red",
    "error": "bold red",
}
_NEED_ATTENTION = ("unexpected", "error", "unsupported")
_MOST_CELLS_IN_A_GRID, _MOST_RERUNS = 1000, 3
_ADVICE_IN_WORDS = (
    ("fix", "fixed", "fix verified", "fixes verified"),
    ("failed-advice", "reproduced", "piece of advice still fails", "pieces of advice still fail"),
)


def verdict(cell: CellResult, width: int = 0, rate: str = "") -> Text:
    return Text((cell.verdict + rate).ljust(width), _STYLES[cell.verdict])


def print_matrix(
    cells: list[CellResult],
    folder: Path,
    seconds: float | None = None,
    left_out: Sequence[CellResult] = (),
    verbose: bool = False,
    not_run: Sequence[str] = (),
    lost_references: Sequence[CellResult] = (),
) -> None:
    merged, rates = results.worst_repeats(cells)
    for scenario, own in grouped(merged, lambda cell: cell.scenario).items():
        out.print(f"\n{scenario}", style="bold")
        if uncased := [cell for cell in own if not cell.case]:
            is_small = len(uncased) <= _MOST_CELLS_IN_A_GRID
            out.print(
                _grid(uncased, rates) if is_small else f"The report has its {len(uncased):,} cells.", soft_wrap=False
            )
        cases = grouped((cell for cell in own if cell.case), lambda cell: cell.case or "")
        out.print(end="\n" * bool(cases and uncased and not verbose))
        for case, spoken_of in cases.items():
            if verbose:
                out.print(f"\n{scenario}, case {case}", style="bold")
                out.print(_case_table(spoken_of, rates), soft_wrap=False)
            else:
                out.print(
                    Text.assemble("case ", case.ljust(max(map(len, cases)) + 2), _case_in_brief(spoken_of, rates))
                )
        print_guards(own if verbose or not uncased else uncased)
    if left_out:
        names = ", ".join(f"{cell.precision} {cell.parallel}" for cell in left_out)
        out.print(f"Left out, since the command does not take them: {names}. Name an axis to see why.", style="dim")
    for cell in lost_references:
        out.print(printable(f"\nNothing is compared with the reference {cell.id}: {cell.reason}"), style="yellow")
        out.print(f"  rerun: {cell.rerun}")
    print_attention(cells, folder, verbose)
    out.print(f"\nResults: {short(folder / FILE_NAME)}\nReport:  {short(folder / PAGE)}")
    out.print(printable(_closing(cells, seconds, not_run)), style="bold")


def _closing(cells: list[CellResult], seconds: float | None, not_run: Sequence[str]) -> str:
    counts: Counter[str] = Counter(cell.verdict for cell in cells)
    tally = ", ".join(f"{counts[name]} {name}" for name in _STYLES if counts[name])
    took = f" in {seconds:.0f} s" if seconds else ""
    if counts["unexpected"] or counts["error"]:
        return f"Something went wrong, as told above: {tally}{took}."
    if counts["unsupported"] == len(cells):
        return f"No cell ran{f': {tally}' if tally else ''}."
    if not_run:
        return f"Not all that you named could run. No cell ran for {'; '.join(not_run)}. In all: {tally}{took}."
    return f"Every cell {'that could run ' * bool(counts['unsupported'])}did as expected: {tally}{took}."


def _case_in_brief(cells: list[CellResult], rates: dict[str, str]) -> Text:
    """Such as "reproduced; 5 fixes verified; 4 pieces of advice fail, as documented"."""
    troubled = Counter(cell.verdict for cell in cells if cell.verdict in _NEED_ATTENTION)
    parts = [
        verdict(cell, rate=rates.get(cell.id, ""))
        for cell in cells
        if (cell.role, cell.verdict) == ("broken", "reproduced")
    ][:1]
    for role, outcome, one, many in _ADVICE_IN_WORDS:
        if count := len({cell.variant for cell in cells if (cell.role, cell.verdict) == (role, outcome)}):
            parts.append(Text(f"{count} {one if count == 1 else many}"))
    parts += [Text(f"{count} {name}, see below", _STYLES[name]) for name, count in troubled.items()]
    return Text("; ").join(parts or [verdict(cells[0])])


def print_watched(cell: CellResult, folder: Path | None) -> None:
    """Its notes were printed as they came."""
    seen, numbers = cell.observed, cell.metrics.get("step") or []
    last = max([*numbers, cell.metrics.get("optimizer_steps") or 0])  # a long run's curves leave steps out
    steps = last - numbers[0] + 1 if numbers else 0
    ranks = f" on {seen.ranks} ranks" if (seen.ranks or 1) > 1 else ""
    held = sum(state == HELD for state in cell.guard_states.values())
    what = f"{steps:,} step{'s' * (steps != 1)}" if steps else "A prediction"
    said = f"{what} in {seen.dtype}{ranks}, and {held} guards held." if cell.verdict == "passed" else cell.reason
    out.print(Text.assemble("\nharness: ", verdict(cell), ": ", printable(said)))
    for line in [*remarks.details(cell), *remarks.warnings([cell]), *remarks.unchecked([cell])]:
        out.print(printable(f"  {line}"))
    if cell.verdict == "unexpected":
        print_known_cases(cell)
    if folder:
        out.print(f"Report: {short(folder / PAGE)}")


def print_guards(cells: list[CellResult]) -> None:
    for line in remarks.warnings(cells):
        out.print(printable(f"\n{line}"), style="yellow")
    for line in remarks.notes(cells):
        out.print(printable(f"\n{line}"))
    if lines := list(remarks.unchecked(cells)):
        out.print(printable("\n".join(["", *lines])), style="dim")


def print_attention(cells: list[CellResult], folder: Path, verbose: bool = True) -> None:
    """Cells with the same reason stand together."""
    troubled = (cell for cell in cells if cell.verdict in _NEED_ATTENTION)
    for alike in grouped(troubled, _trouble).values():
        out.print(Text.assemble("\n", verdict(alike[0]), ": ", printable(alike[0].reason)))
        for line in remarks.details(alike[0]):
            out.print(printable(f"  {line}"))
        reruns = list({each.rerun: each for each in alike}.values())
        for cell in reruns if verbose else reruns[:_MOST_RERUNS]:
            out.print(f"  rerun: {cell.rerun}")
            if cell.failure:
                out.print(f"    log: {short(results.log_path(cell, folder))}")
        if not verbose and (more := len(reruns[_MOST_RERUNS:])):
            out.print(f"  and {more} more, which -v lists")
        if alike[0].verdict == "unexpected":
            print_known_cases(alike[0])


def _grid(cells: list[CellResult], rates: dict[str, str]) -> Table:
    """Engines down and precisions across, with what each cell was seen to compute in."""
    precisions = list(dict.fromkeys(cell.precision for cell in cells))
    varying = results.varying(cells, "variant", "image", "stack")
    table = _table(*varying, "parallel", "engine seen", *precisions)
    for row in grouped(cells, lambda cell: " ".join(getattr(cell, axis) for axis in [*varying, "parallel"])).values():
        seen = {
            cell.precision: Text.assemble(verdict(cell, rate=rates.get(cell.id, "")), " ", (_seen(cell), "dim"))
            for cell in row
        }
        labels = [getattr(row[0], axis) for axis in [*varying, "parallel"]]
        table.add_row(*labels, _engine(row), *(seen.get(precision, "") for precision in precisions))
    return table


def _case_table(cells: list[CellResult], rates: dict[str, str]) -> Table:
    varying = results.varying(cells, "image", "stack")
    table = _table("role", "variant", "cell", "verdict")
    table.add_column("what happened", overflow="fold")
    for cell in cells:
        where = " ".join(getattr(cell, axis) for axis in ["precision", "parallel", *varying])
        reason = "see below" if cell.verdict in _NEED_ATTENTION else printable(cell.reason)
        table.add_row(cell.role, cell.variant, where, verdict(cell, rate=rates.get(cell.id, "")), Text(reason))
    return table


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, no_wrap=True)
    return table


def _seen(cell: CellResult) -> str:
    return cell.observed.dtype or ""


def _engine(row: list[CellResult]) -> str:
    observed = next((cell.observed for cell in row if cell.observed.engine), None)
    if observed is None:
        return ""
    return (observed.engine or "") + (f" ×{observed.ranks}" if (observed.ranks or 1) > 1 else "")


def _trouble(cell: CellResult) -> str:
    """The same message may come from another line, or begin in another layer."""
    where, origin = (cell.failure.where, cell.failure.origin) if cell.failure else (None, None)
    return f"{cell.verdict} {cell.reason} {where} {origin and (origin.module, origin.op)}"
