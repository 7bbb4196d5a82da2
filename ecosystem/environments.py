"""The Pythons that programs run in, and the sdists that hold their examples and tests."""

import functools
import hashlib
import io
import tarfile
import tempfile
import urllib.request
from pathlib import Path

import msgspec

from harness.controller.config.compose import group
from harness.controller.envs import cache, locks, pythons, uv
from harness.controller.envs.environment import Environment
from harness.controller.envs.prepare import on_host
from harness.controller.envs.stacks import Stack
from harness.errors import BuildError

_HERE = Path(__file__).parent
_SECONDS = 300


class Recipe(msgspec.Struct, forbid_unknown_fields=True):
    """Packages that are laid over one of the harness's stacks, or else installed for a Python of their own."""

    requirements: list[str]
    stack: str | None = None
    python: str = "3.11"


RECIPES = msgspec.yaml.decode((_HERE / "environments.yaml").read_bytes(), type=dict[str, Recipe])


@functools.cache
def build(name: str) -> Environment:
    recipe, pins = RECIPES[name], list(locks.read(_lock_file(name)).values())
    if recipe.stack:
        config = {"stack": group("stack", recipe.stack), "python": None, "pins": pins}
        return on_host(recipe.stack, config, print, must_import=False)

    def install(folder: Path) -> None:
        print(f"Building the environment {name}. This happens once, and is slow.")
        python = pythons.find_or_install(recipe.python, None, print)
        uv.run("venv", "--relocatable", "--no-project", "--python", python, folder)
        uv.run("pip", "install", "--python", folder, "--no-deps", "--compile-bytecode", *pins, say=print)

    folder = cache.root() / "stacks" / f"ecosystem-{name}-{cache.key(recipe.python, pins)}"
    cache.build_once(folder, install, lambda built: (built / "bin/python").exists(), print)
    return Environment(folder / "bin/python", locked=True)


def lock(name: str) -> None:
    """Pin the newest releases that the recipe allows. Over a stack, only those that it lacks or that must move."""
    recipe = RECIPES[name]
    python, beneath, wanted = recipe.python, [], recipe.requirements
    if recipe.stack:
        stack = Stack.of(recipe.stack, group("stack", recipe.stack))
        python, beneath = stack.python_version, [locks.pin_of(line) for line in stack.locked.values()]
        wanted = list({locks.name_of(each): each for each in [*stack.requirements, *wanted]}.values())
    with tempfile.TemporaryDirectory() as folder:
        given, solved = Path(folder, "requirements.in"), Path(folder, "requirements.txt")
        given.write_text("\n".join(wanted))
        solved.write_text("\n".join(beneath))  # uv keeps what it finds here, where it can
        target = [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_28"]
        uv.run("pip", "compile", given, "-o", solved, *target, "--no-header", "--no-annotate", index_only=True)
        pins = [pin for pin in locks.read(solved).values() if pin not in beneath]
    _lock_file(name).write_text("\n".join([f"# Made by `nox -s ecosystem -- --lock {name}`.", *pins, ""]))


def sdist(pin: str) -> Path:
    """The unpacked source of a release, given as `name==version`."""

    def unpack(folder: Path) -> None:
        print(f"Downloading the source of {pin}.")
        wanted, found, unpacked = (folder.with_name(name) for name in ("wanted.in", "pylock.toml", "unpacked"))
        wanted.write_text(pin)
        # `pip download` would build the package, and install a torch to do so.
        uv.run("pip", "compile", wanted, "-o", found, "--no-deps", "--python-version=3.11", index_only=True)
        if not (file := msgspec.toml.decode(found.read_bytes())["packages"][0].get("sdist")):
            raise BuildError(f"{pin} has no sdist. Choose another release.")
        with urllib.request.urlopen(file["url"], timeout=_SECONDS) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != file["hashes"]["sha256"]:
            raise BuildError(f"The source of {pin} is not the file that the index lists.")
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            archive.extractall(unpacked, filter="data")
        (top,) = unpacked.iterdir()
        top.rename(folder)

    folder = cache.root() / "downloads" / "sdists" / pin.replace("==", "-")
    cache.build_once(folder, unpack, Path.is_dir, print)
    return folder


def _lock_file(name: str) -> Path:
    return _HERE / "locks" / f"{name}.txt"
