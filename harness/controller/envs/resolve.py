"""Which packages must be added or moved for pins to fit an environment, going by what packages declare."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.controller.envs import installed, locks, uv
from harness.errors import BuildError

FRAMEWORKS = ("torch", "paddlepaddle", "paddlepaddle-gpu")
# These make a stack what it is, so a pin with a choice of releases takes one that leaves them alone.
LIBRARIES = ("transformers", "accelerate", "peft", "datasets", "deepspeed", "paddlenlp")
# Each is compiled for one build of torch, such as +cpu, and declares only torch's version.
TORCH_BUILT = ("torch", "torchvision", "torchaudio")
_LONGEST_REASON = 500


class Conflict(BuildError):
    """No choice of releases will do. The message says why."""


@dataclass(frozen=True)
class Plan:
    versions: dict[str, Version] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)  # the requirement of each package that comes from one
    options: tuple[str, ...] = ()  # with which uv finds them

    @property
    def requirements(self) -> list[str]:
        # == would take a +cpu wheel that is at hand.
        exact = (f"{name}{'===' if name in TORCH_BUILT else '=='}{version}" for name, version in self.versions.items())
        return [*exact, *self.urls.values()]


class Resolver:
    def __init__(self, python: Path) -> None:
        self.python = python
        self.installed = installed.packages(python)

    def plan(self, pins: list[str]) -> Plan:
        plan = self._with_dependents(pins, ())
        for name in TORCH_BUILT:
            if name in plan.versions and (build := self._build_of(name, plan, pins)):
                pins, options = [*pins, build[0]], build[1] or plan.options
                plan = self._with_dependents(pins, options)
        return plan

    def version(self, name: str, plan: Plan) -> Version | None:
        package = self.installed.get(name)
        return plan.versions.get(name) or (package.version if package else None)

    def broken_by(self, plan: Plan) -> list[str]:
        """The packages that stay and may no longer have what they ask for. What they lacked before is their affair."""

        def breaks(package: installed.Package) -> bool:
            for requirement in package.requires:
                name, allowed = canonicalize_name(requirement.name), requirement.specifier
                if name not in self.installed or not allowed.contains(self.installed[name].version, prereleases=True):
                    continue
                if name in plan.urls and allowed and not package.direct:  # only uv knows that version
                    return True
                if name in plan.versions and not allowed.contains(plan.versions[name], prereleases=True):
                    return True
            return False

        moved = {*plan.versions, *plan.urls}
        return [name for name, package in self.installed.items() if name not in moved and breaks(package)]

    def _with_dependents(self, pins: list[str], options: tuple[str, ...]) -> Plan:
        """uv looks only at what it is asked for. Asking for everything would also repair what the pins never touch."""
        dependents: list[str] = []
        while True:
            plan = self._solve(pins, dependents, options)
            broken = [name for name in self.broken_by(plan) if not self.installed[name].direct]
            if not (more := [name for name in broken if name not in dependents]):
                return plan
            dependents += more

    def _solve(self, pins: list[str], dependents: list[str], options: tuple[str, ...]) -> Plan:
        pinned = set(map(locks.name_of, pins))
        frameworks, libraries = (self._held(set(names) - pinned) for names in (FRAMEWORKS, LIBRARIES))
        if libraries:
            with contextlib.suppress(BuildError):
                return self._dry_run([*pins, *dependents], frameworks | libraries, options)
        try:
            return self._dry_run([*pins, *dependents], frameworks, options)
        except BuildError as error:
            if not uv.is_unsolvable(error):
                raise
            raise Conflict(_reason(str(error), frameworks, dependents)) from None

    def _held(self, names: Iterable[str]) -> dict[str, Version]:
        return {name: self.installed[name].version for name in sorted(names) if name in self.installed}

    def _dry_run(self, wanted: list[str], held: Mapping[str, Version], options: tuple[str, ...]) -> Plan:
        changes = uv.dry_run(self.python, *options, *wanted, held=[f"{name}=={each}" for name, each in held.items()])
        # uv prints a URL without its password.
        by_url = {locks.name_of(pin): pin for pin in wanted if "://" in pin}
        plan = Plan(options=options)
        for name, change in ((locks.name_of(change), change) for change in changes):
            if name in by_url or "://" in change:
                plan.urls[name] = by_url.get(name, change)
            elif (version := Version(change.partition("==")[2])) != self.version(name, Plan()):
                plan.versions[name] = version
        return plan

    def _build_of(self, name: str, plan: Plan, pins: list[str]) -> tuple[str, tuple[str, ...]] | None:
        """The planned release in torch's build, and the options that find it, if that is another and is to be had."""
        torch = self.version("torch", Plan() if name == "torch" else plan)
        chosen = any(locks.name_of(pin) == name and re.search(r"\+|===", pin) for pin in pins)
        if chosen or not torch or torch.local == plan.versions[name].local:
            return None
        build = f"{name}==={plan.versions[name].public}{f'+{torch.local}' if torch.local else ''}"
        for options in [(), ("--torch-backend=cpu",)] if torch.local == "cpu" else [()]:
            with contextlib.suppress(BuildError):
                uv.dry_run(self.python, "--no-deps", *options, build)
                return build, options
        return None


def _reason(printed: str, frameworks: Mapping[str, Version], dependents: list[str]) -> str:
    """uv's proof on one line. Of a long one, the last steps."""
    proof = re.sub(r"(?m)^(uv failed:|Using ).*|.*No solution found.*|^\s*cause:|[×╰─▶├│]", "", printed)
    proof = " ".join(proof.partition("hint:")[0].split())
    if len(proof) > _LONGEST_REASON:
        proof = "… " + proof[-_LONGEST_REASON:].partition(" ")[2]
    for name, version in frameworks.items():
        if re.search(rf"\b{name}(?![\w-])", proof):
            return f"{proof} {name} stays at {version} unless it is pinned too."
    if named := [name for name in dependents if name in proof]:
        return f"{proof} The stack has {', '.join(named)}, which must keep working."
    return proof
