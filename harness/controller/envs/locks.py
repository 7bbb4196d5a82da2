"""A stack's lock: every package's version and hashes, in the format of a requirements file."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.controller.envs import uv
from harness.errors import BuildError


def read(path: Path) -> dict[str, str]:
    """Each package's line, hashes included."""
    if not path.is_file():
        raise BuildError(f"There is no {path}. `harness lock {path.stem}` makes it.")
    lines = [" ".join(line.split()) for line in path.read_text().replace("\\\n", " ").splitlines()]
    return {name_of(line): line for line in lines if line and not line.startswith("#")}


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def pin_of(line: str) -> str:
    """`name==version`, without the hashes."""
    return line.split()[0]


def meets(locked: Mapping[str, str], requirement: str) -> bool:
    """False for a lock that is older than its stack's file, as a project's may be after an upgrade."""
    if (line := locked.get(name_of(requirement))) is None:
        return False
    version = pin_of(line).partition("==")[2]  # none, for a package from a URL
    return not version or Requirement(requirement).specifier.contains(version, prereleases=True)


def write(path: Path, requirements: list[str], python: str, wheels: str | None) -> None:
    """Lock the newest releases that the requirements allow. No index is named, so that the lock works with any."""
    with tempfile.TemporaryDirectory() as folder:
        wanted, locked = Path(folder, "requirements.in"), Path(folder, "requirements.txt")
        wanted.write_text("\n".join(requirements))
        target = [f"--python-version={python}", f"--python-platform={wheels or 'x86_64-manylinux_2_28'}"]
        plain = ["--no-header", "--no-annotate", "--quiet"]
        uv.run("pip", "compile", wanted, "-o", locked, "--generate-hashes", *target, *plain, index_only=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")  # and so a link to another lock is never written through
        partial.write_text(f"# Made by `harness lock {path.stem}` from {path.stem}.yaml.\n{locked.read_text()}")
        partial.replace(path)
