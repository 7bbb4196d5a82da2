"""The pins that lay one release over an environment while all else moves as little as it can."""

import contextlib
import tempfile
from pathlib import Path

from packaging.version import Version

from harness.controller.envs import cache, locks, pins
from harness.controller.envs.environment import Environment
from harness.controller.envs.resolve import Conflict, Plan, Resolver
from harness.errors import BuildError


class Uninstallable(Exception):
    pass


class Held:
    """Every package but one: those of the environment, of the pins, and those that the two ends need besides."""

    def __init__(self, beneath: Environment, package: str, own: list[str], say: cache.Say) -> None:
        self._beneath, self._package, self._say = beneath, package, say
        self._pins = [pin for pin in own if locks.name_of(pin) != package]
        self._resolver = Resolver(beneath.python)
        self._added: dict[str, Version] = {}
        self._plans: dict[Version, Plan] = {}
        try:
            if self._pins:
                self._resolver.plan(self._pins)
        except BuildError as error:
            raise BuildError(f"pins=[{','.join(self._pins)}] could not be installed. {error}") from None

    def include_needs_of(self, release: Version) -> None:
        versions = self._plan(release).versions.items()
        known = {self._package, *self._resolver.installed}
        self._added = {name: version for name, version in versions if name not in known} | self._added

    def pins_for(self, release: Version) -> list[str]:
        versions = self._plan(release).versions.items()
        others = (f"{name}=={version.public}" for name, version in versions if name != self._package)
        return list(dict.fromkeys([f"{self._package}=={release}", *others, *self._pins]))

    def moved_between(self, one: Version, other: Version) -> list[str]:
        """The other packages that the two releases both had, in different versions."""
        plans = self._plan(one), self._plan(other)
        names = sorted({name for plan in plans for name in plan.versions} - {self._package})
        pairs = {name: [self._resolver.version(name, plan) for plan in plans] for name in names}
        return [f"{name} {old} → {new}" for name, (old, new) in pairs.items() if old and new and old != new]

    def _plan(self, release: Version) -> Plan:
        if release not in self._plans:
            wanted = [f"{self._package}=={release}", *self._pins]
            try:
                self._plans[release] = self._settle(wanted)
            except BuildError as error:
                raise Uninstallable(" ".join(str(error).split())) from None
        return self._plans[release]

    def _settle(self, wanted: list[str]) -> Plan:
        plan = self._resolver.plan(wanted)
        for name, version in self._added.items():
            if plan.versions.get(name, version) != version:
                with contextlib.suppress(Conflict):
                    plan = self._resolver.plan([*wanted, f"{name}=={version}"])
                    wanted = [*wanted, f"{name}=={version}"]
        with tempfile.TemporaryDirectory(prefix=".bisect-", dir=cache.root() / "downloads") as folder:
            try:
                return pins.settle(self._beneath, self._resolver, wanted, plan, Path(folder, "pins"), self._say)
            except pins.Unimportable:
                return plan  # this may be the very change that is sought
