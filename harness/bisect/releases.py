"""A package's releases, and the pins that lay one over an environment while all else stays as it is."""

import re
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.envs import uv
from harness.errors import BuildError


class Uninstallable(Exception):
    pass


def between(python: Path, package: str, oldest: Version, newest: Version) -> list[Version]:
    """Both ends, and each release for this Python between them that is neither yanked nor a pre-release.

    uv has no command that lists releases. Asking it for the newest one, again and again, finds just those that it would
    install, wherever the user's settings make it look.
    """
    found = [newest]
    with tempfile.TemporaryDirectory() as nowhere:
        options = ["--target", nowhere, "--no-deps", "--prerelease=disallow"]
        while True:
            try:
                plan = _plan(python, *options, f"{package}>={oldest.public},<{found[-1].public}")
            except BuildError as error:
                if "No solution found" in str(error):
                    break
                raise BuildError(f"The releases of {package} could not be listed.\n{error}") from None
            release = Version(Version(plan[package]).public)
            if release <= oldest:
                break
            found.append(release)
    return [oldest, *reversed(found)]


class Held:
    """Every package but one: those of the environment, of the pins, and those that the two ends need besides."""

    def __init__(self, python: Path, package: str, pins: list[str]) -> None:
        self._python, self._package = python, package
        self._pins = [pin for pin in pins if canonicalize_name(Requirement(pin).name) != package]
        listed = uv.run("pip", "list", "--python", python, "--format=freeze")
        self._installed = _versions(listed, "")
        try:
            self._added = _plan(python, *self._pins) if self._pins else {}
        except BuildError as error:
            raise BuildError(f"pins=[{','.join(self._pins)}] could not be installed.\n{error}") from None
        self._added.pop(package, None)

    def include_needs_of(self, release: Version) -> None:
        self._added |= self._needs(release)

    def pins_for(self, release: Version) -> list[str]:
        return self._exact(release, self._added | self._needs(release))

    def _needs(self, release: Version) -> dict[str, str]:
        try:
            plan = _plan(self._python, *self._exact(release, self._added))
        except BuildError as error:
            raise Uninstallable(" ".join(re.sub(r"(?m)^Using .*|[×╰─▶├│]", "", str(error)).split())) from None
        plan.pop(self._package, None)
        held = self._installed | self._added
        if moved := [f"{name} from {held[name]} to {new}" for name, new in plan.items() if held.get(name, new) != new]:
            raise Uninstallable(f"It would move {', '.join(moved)}.")
        return plan

    def _exact(self, release: Version, others: dict[str, str]) -> list[str]:
        exact = [f"{name}=={version}" for name, version in {self._package: release, **others}.items()]
        return list(dict.fromkeys([*exact, *self._pins]))


def _plan(python: Path, *arguments: str) -> dict[str, str]:
    """What uv would install. It keeps each installed package that will do."""
    return _versions(
        uv.run("pip", "install", "--python", python, "--dry-run", "--break-system-packages", *arguments), r" \+ "
    )


def _versions(text: str, prefix: str) -> dict[str, str]:
    pairs = re.findall(rf"^{prefix}([\w.-]+)==(\S+)$", text, re.MULTILINE)
    return {canonicalize_name(name): version for name, version in pairs}
