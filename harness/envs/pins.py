"""`pins=[...]`: a folder of packages that comes before a stack's own on the path, and leaves the stack as it is."""

import re
from pathlib import Path

from harness.envs import cache, locks, uv
from harness.errors import BuildError


def lay_over(python: Path, pins: list[str], locked: bool, say: cache.Say) -> Path:
    """The folder holds the pinned packages, and of their dependencies only those that the stack cannot satisfy."""

    def build(folder: Path) -> None:
        say(f"Laying {', '.join(pins)} over the stack.")
        folder.mkdir()
        plan = uv.run("pip", "install", "--python", python, "--dry-run", "--break-system-packages", *pins)
        if changes := re.findall(r"^ \+ (.+)$", plan, re.MULTILINE):
            # uv prints a URL without its password.
            by_url = {locks.name_of(pin): pin for pin in pins if "://" in pin}
            changes = [by_url.get(locks.name_of(change), change) for change in changes]
            options = ["--target", str(folder), "--no-deps", "--compile-bytecode"]
            uv.run("pip", "install", "--python", python, *options, *changes, say=say)

    try:
        # A locked stack's path stands for its contents. The user's own environment may have changed since.
        beneath = None if locked else uv.run("pip", "freeze", "--python", python)
        folder = cache.root() / "stacks" / f"pins-{cache.key(str(python), beneath, sorted(pins))}"
        cache.build_once(folder, build, Path.is_dir, say)
    except (BuildError, OSError) as error:
        raise BuildError(f"pins=[{','.join(pins)}] could not be installed.\n{error}") from None
    return folder
