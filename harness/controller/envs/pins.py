"""`pins=[...]`: a folder of packages that comes before a stack's own on the path, and leaves the stack as it is."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from harness.controller.envs import cache, eras, imports, locks, uv
from harness.controller.envs.environment import Environment
from harness.controller.envs.resolve import FRAMEWORKS, LIBRARIES, TORCH_BUILT, Conflict, Plan, Resolver
from harness.errors import BuildError

_MOVES = "moves.txt"
_SHOWN = 4
_MOST_ROUNDS = 8
_FIRST_STEP = timedelta(days=120)  # doubled in each round
_LONGEST_ERROR = 200


class Unimportable(Conflict):
    """Every declared requirement is met, and yet a library of the stack does not import."""


def lay_over(beneath: Environment, pins: list[str], must_import: bool, say: cache.Say) -> Path:
    """The folder holds the pinned packages, and what must be added or moved for the rest to work with them."""

    def build(folder: Path) -> None:
        more = f" and {len(pins) - _SHOWN} more" if len(pins) > _SHOWN else ""
        say(f"Laying {', '.join(pins[:_SHOWN])}{more} over the stack.")
        resolver = Resolver(beneath.python)
        plan = resolver.plan(pins)
        torch, own = plan.versions.get("torch"), resolver.version("torch", Plan())
        if torch and own and own.local == "cpu" != torch.local:
            say(f"Found no torch {torch.public}+cpu. Taking {torch}, with several GB of CUDA packages.")
        if must_import:
            plan = settle(beneath, resolver, pins, plan, folder, say)
        folder.mkdir(exist_ok=True)
        _install(resolver, plan, folder, say, "--compile-bytecode")
        (folder / _MOVES).write_text(_moves(resolver, plan, pins))

    label = f"pins=[{','.join(pins)}]"
    try:
        # A locked stack's path stands for its contents. The user's own environment may have changed since.
        contents = None if beneath.locked else uv.run("pip", "freeze", "--python", beneath.python)
        key = cache.key(str(beneath.python), contents, sorted(pins), must_import)
        folder = cache.root() / "stacks" / f"pins-{key}"
        cache.build_once(folder, build, Path.is_dir, say)
        if moves := (folder / _MOVES).read_text():
            say(f"With {label}: {moves}.")
    except Conflict as conflict:
        raise BuildError(f"{label} could not be installed. {conflict}") from None
    except (BuildError, OSError) as error:
        raise BuildError(f"{label} could not be installed.\n{error}") from None
    return folder


def settle(beneath: Environment, resolver: Resolver, pins: list[str], plan: Plan, folder: Path, say: cache.Say) -> Plan:
    """Install `plan` into `folder`, and move packages towards the time of the pins until the libraries import."""
    bounds: dict[str, str] = {}
    for attempt in range(_MOST_ROUNDS):
        if not plan.requirements:
            return plan
        shutil.rmtree(folder, ignore_errors=True)
        _install(resolver, plan, folder, say)
        if not (failure := imports.first_failure(beneath, folder, {*plan.versions, *plan.urls})):
            return plan
        if wrong := _wrong_build(resolver, plan, failure):
            raise Conflict(wrong)
        tried = plan
        for name, bound in _remedies(resolver, plan, pins, failure, _FIRST_STEP * 2**attempt):
            with contextlib.suppress(Conflict):
                plan = resolver.plan([*pins, *(bounds | {name: bound}).values()])
                bounds[name] = bound
                say(f"  {failure.module} fails so far. Trying {bound}.")
                break
        else:
            if failure.module == imports.TRAINER:  # the job may use none
                return plan
            break
    assert failure
    involved = ", ".join(f"{name} {resolver.version(name, tried) or ''}".strip() for name in failure.packages)
    raise Unimportable(
        f"{failure.module} cannot be imported with {involved or 'them'} ({_short(failure.error)}), and no other "
        "releases of that time were found to mend it. Pin releases that work together, or choose another stack."
    )


def _remedies(
    resolver: Resolver, plan: Plan, pins: list[str], failure: imports.Failure, step: timedelta
) -> Iterator[tuple[str, str]]:
    """Each package that may be to blame, the likeliest first, with the requirement that would move it."""
    pinned = set(map(locks.name_of, pins))
    changed = pinned & plan.versions.keys()
    # A package that is only added is seldom the cause, if another was replaced.
    days = [
        eras.uploaded(resolver.python, name, plan.versions[name])
        for name in changed & resolver.installed.keys() or changed
    ]
    if not (era := min(filter(None, days), default=None)):
        return
    for name in failure.packages:
        if name in pinned or name in FRAMEWORKS or not (version := resolver.version(name, plan)):
            continue
        if name in resolver.installed and resolver.installed[name].direct:
            continue
        # The training libraries also call each other in ways that no import shows, so they go all the way.
        if bound := eras.towards(resolver.python, name, version, era, None if name in LIBRARIES else step):
            yield name, bound


def _wrong_build(resolver: Resolver, plan: Plan, failure: imports.Failure) -> str | None:
    name, torch = failure.module, resolver.version("torch", plan)
    own = plan.versions.get(name)
    if not (name in TORCH_BUILT and own and torch and torch.local and own.local != torch.local):
        return None
    return (
        f"torch {torch} needs {name} {own.public}+{torch.local}, and only {own} was found, which does "
        f"not load beside it ({_short(failure.error)}). Put that wheel in a folder named in PIP_FIND_LINKS."
    )


def _install(resolver: Resolver, plan: Plan, folder: Path, say: cache.Say, *options: str) -> None:
    def hear(line: str) -> None:
        if "Download" in line or "Building" in line:
            say(line)

    if plan.requirements:
        into = ["--python", str(resolver.python), "--target", str(folder), "--no-deps", *options, *plan.options]
        uv.run("pip", "install", *into, *plan.requirements, say=hear)


def _moves(resolver: Resolver, plan: Plan, pins: list[str]) -> str:
    """What the pins do not say themselves."""
    pinned = {locks.name_of(pin): pin for pin in pins}
    moved, added, others = [], [], 0
    for name, version in plan.versions.items():
        if pinned.get(name, "").endswith(f"=={version}"):
            continue
        if name in resolver.installed:
            moved.append(f"{name} {resolver.installed[name].version} → {version}")
        elif name in pinned or name in TORCH_BUILT:
            added.append(f"{name} {version}")
        else:
            others += 1
    added += [f"{others} {'dependency' if others == 1 else 'dependencies'}"] if others else []
    unmet = [name for name in resolver.broken_by(plan) if resolver.installed[name].direct]
    parts = {"moved": moved, "added": added, "left with an unmet requirement, being from no index,": unmet}
    return "; ".join(f"{what} {', '.join(names)}" for what, names in parts.items() if names)


def _short(error: str) -> str:
    return re.sub(r" \(/[^)]*\)", "", error)[:_LONGEST_ERROR].rstrip(".")
