"""The command line that runs a cell again. It is made from the cell, and nothing is read back from it."""

import re
import shlex
from collections.abc import Iterable, Mapping

from harness.controller.matrix import agreement
from harness.protocol import command
from harness.protocol.cells import Cell

# What Hydra's grammar gives back as it was written.
_BARE = re.compile(r"true|false|null|0|-?[1-9]\d*|(?!(?i:true|false|null|inf|nan)$)[A-Za-z/][\w./-]*", re.ASCII)


def selection(cell: Cell, reference: Cell | None = None) -> dict[str, list[str]]:
    """Alone, a cell that disagreed with its `reference` would have nothing to disagree with, and pass."""
    return {axis: list(dict.fromkeys([(reference or cell).axes[axis], own])) for axis, own in cell.axes.items()}


def reference_to_name(cell: Cell, case: str | None, reference: Cell | None) -> Cell | None:
    """A cell of the correct job brings the reference of its own image unasked."""
    return reference if case or reference != agreement.reference_of(cell) else None


def choice(values: Iterable[str]) -> str:
    """Hydra's way to write a sweep, which holds for any key, and for one value too."""

    def quoted(text: str) -> str:
        is_float = re.fullmatch(r"-?\d+(\.\d+)?(e-\d+)?", text) and repr(float(text)) == text
        if is_float or _BARE.fullmatch(text):
            return text
        return '"' + re.sub(r'(\\*)("|\Z)', lambda found: 2 * found[1] + (found[2] and '\\"'), text) + '"'

    return f"choice({','.join(map(quoted, values))})"


def pinned(cell: Cell, overrides: Mapping[str, str]) -> dict[str, str]:
    """The overrides, with each swept key still a sweep, so that the cell keeps its id."""
    return dict(overrides) | {key: choice([value]) for key, value in cell.swept}


def words(cell: Cell, overrides: Mapping[str, str], reference: Cell | None = None) -> list[str]:
    pairs = {axis: ",".join(values) for axis, values in selection(cell, reference).items()} | pinned(cell, overrides)
    return [cell.scenario, *(key if key[0] == "~" and not text else f"{key}={text}" for key, text in pairs.items())]


def rerun(
    name: str, cell: Cell, overrides: Mapping[str, str], cold: bool = False, reference: Cell | None = None
) -> str:
    keys = {key: text for key, text in overrides.items() if key != command.KEY}
    own = shlex.join(["harness", name, *words(cell, keys, reference), *["--cold"] * cold])
    return f"{own} -- {overrides[command.KEY]}" if command.KEY in overrides else own
