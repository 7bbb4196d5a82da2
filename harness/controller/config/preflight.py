"""A scenario's optional `preflight.py`: its own say in the config, in the controller, before any long work."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.protocol.section import Section


class Preflight:
    def __init__(self, folder: Path) -> None:
        self._module: ModuleType | None = None
        self._checked: set[str] = set()
        if (folder / "preflight.py").is_file():
            with _importing_from(folder):
                self._module = importlib.import_module("preflight")

    def expand(self, given: dict[str, Any]) -> dict[str, Any]:
        """The keys that follow from those on the command line, such as the settings in another project's file."""
        return dict(self._module.expand(dict(given))) if self._module and hasattr(self._module, "expand") else {}

    def check(self, config: dict[str, Any]) -> None:
        """Cells that differ only in their axes share one check, since it may read all the data."""
        if self._module and hasattr(self._module, "check"):
            own = {
                key: value for key, value in config.items() if key not in ("precision", "parallel", "image", "stack")
            }
            if repr(own) not in self._checked:
                self._module.check(Section(own))
                self._checked.add(repr(own))


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Scenarios name their modules alike, so none may stay in `sys.modules`."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            if Path(getattr(sys.modules[name], "__file__", None) or "/").is_relative_to(folder):
                del sys.modules[name]
