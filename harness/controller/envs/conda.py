"""Packages from conda-forge, for what PyPI lacks: Pythons, glibcs and bubblewrap."""

import sys
from pathlib import Path

from harness.controller.envs import cache, programs
from harness.errors import BuildError

_INSTALLER = Path(__file__).with_name("conda_installer.py")


def install(specs: list[str], prefix: Path, glibc: str | None = None) -> None:
    """Given a `glibc`, choose builds that run on a system that old."""
    try:
        programs.run([sys.executable, _INSTALLER, prefix, cache.root() / "downloads" / "conda", glibc or "", *specs])
    except BuildError as error:
        said = str(error).partition("\n")[2]  # the first line names the program
        raise BuildError(f"conda-forge did not give {', '.join(specs)}: {said}") from None
