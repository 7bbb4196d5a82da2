"""Lock each stack to the newest releases that its requirements allow. The locks go into conf/stack/ here."""

import argparse

from harness import paths
from harness.controller.config import catalog
from harness.controller.config.compose import group
from harness.controller.envs import cache, locks
from harness.controller.envs.stacks import Stack
from harness.errors import BuildError, InputError, choose


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stacks", nargs="*", metavar="STACK", help="default: every locked stack")


def main(options: argparse.Namespace) -> int:
    lockable = [name for name in catalog.group_files("stack") if group("stack", name)["locked"]]
    names = [choose("locked stack", name, lockable) for name in options.stacks or lockable]
    stacks = [Stack.of(name, group("stack", name)) for name in names]
    for folder in {stack.project_lock.parent.resolve() for stack in stacks}:
        if folder.is_relative_to(paths.PACKAGE):
            raise InputError(f"{folder} is part of the installed package. Run harness lock in your own project.")
    with cache.in_use():
        for stack in stacks:
            before = _pins(stack)
            try:
                locks.write(stack.project_lock, list(stack.requirements), stack.python_version, stack.wheels)
            except (BuildError, OSError) as error:
                raise BuildError(
                    f"Stack {stack.name} could not be locked, and its lock is as it was.\n{error}"
                ) from None
            after = _pins(stack)
            print(f"{stack.lock}: {len(after)} packages")
            for pin in sorted(before ^ after if before else ()):
                print(f"  {'+' if pin in after else '-'} {pin}")
    return 0


def _pins(stack: Stack) -> set[str]:
    return {locks.pin_of(line) for line in locks.read(stack.lock).values()} if stack.lock.exists() else set()
