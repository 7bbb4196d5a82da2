"""Finds a package's releases from the time of a pin, by the upload dates of the index."""

import re
import tempfile
from datetime import date, timedelta
from pathlib import Path

from packaging.version import Version

from harness.controller.envs import uv
from harness.errors import BuildError


def uploaded(python: Path, name: str, version: Version) -> date | None:
    found = re.search(r"upload-time = (\d{4}-\d\d-\d\d)", _locked(python, f"{name}=={version.public}"))
    return date.fromisoformat(found[1]) if found else None


def towards(python: Path, name: str, version: Version, era: date, step: timedelta | None) -> str | None:
    """A requirement that takes a package from `version` to its release of that day, or one `step` that way."""
    if not (own := uploaded(python, name, version)):
        return None
    for day in [own - step if own > era else own + step, era] if step and abs(own - era) > step else [era]:
        found = re.search(r'^version = "(.+)"', _locked(python, name, f"--exclude-newer={day}"), re.MULTILINE)
        if found and own > day and Version(found[1]) < version:
            return f"{name}<={found[1]}"
        if found and own < day and Version(found[1]) > version:
            return f"{name}>{version.public},<={found[1]}"
    return None


def _locked(python: Path, requirement: str, *options: str) -> str:
    """The newest release that will do, as a pylock.toml, which alone of uv's outputs has dates. Empty if none will."""
    with tempfile.TemporaryDirectory() as folder:
        wanted = Path(folder, "requirements.in")
        wanted.write_text(requirement)
        form = ["--no-deps", "--format=pylock.toml", "--no-header", "--quiet"]
        try:
            # Local wheels have no dates.
            return uv.run("pip", "compile", wanted, "--python", python, *form, *options, index_only=True)
        except BuildError:
            return ""
