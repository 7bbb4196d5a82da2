"""How far a matrix is, while it runs."""

import time

from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

from harness.controller.reports.console import out
from harness.controller.reports.terminal import verdict
from harness.protocol.results import CellResult

_SECONDS_BETWEEN_LINES = 60


class Progress:
    """A cell that went wrong gets a line. Of the rest, a terminal shows the latest, and a log one a minute."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._printed = time.monotonic()

    def show(self, cell: CellResult, number: int, total: int) -> None:
        count = f"[{number:>{len(str(total))}}/{total}] "
        line = Text.assemble(count, verdict(cell, 12), cell.id, (f"  {cell.seconds:.1f} s", "dim"))
        is_due = not out.is_terminal and time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES
        self.close()
        if self._verbose or is_due or cell.verdict in ("unexpected", "error"):
            self._printed = time.monotonic()
            out.print(line)
        elif out.is_terminal:
            line.truncate(out.width - 1)
            out.print(line, end="")

    def close(self) -> None:
        out.control(
            Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)) if out.is_terminal else Control()
        )
