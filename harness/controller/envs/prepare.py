"""Puts a cell's environment together from its stack, its pins and its image, building what is missing."""

import os
import platform
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import paths
from harness.controller.envs import cache, machine, pins, pythons
from harness.controller.envs.environment import Environment
from harness.controller.envs.images import roots
from harness.controller.envs.images.access import Access
from harness.controller.envs.stacks import Stack
from harness.errors import Unsupported

# The oldest for which conda-forge builds current Pythons.
_PORTABLE_GLIBC = "2.17"
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "PPNLP_HOME")
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_FRAMEWORK_CACHES = {"torch": [".cache"], "paddle": [".cache", ".paddlenlp"]}
# Paddle's export makes a folder here for its process id, and deletes it at exit. Ids repeat from sandbox to sandbox.
_BY_PROCESS_ID = {"torch": [], "paddle": [".cache/paddle/to_static_tmp"]}
_ENTRY = 'from harness.runtime.process.rank.main import main\n\nif __name__ == "__main__":\n    main()\n'


def on_host(stack: str, config: dict[str, Any], say: cache.Say, must_import: bool = True) -> Environment:
    settings = config["stack"]
    if settings["machines"] and platform.machine() not in settings["machines"]:
        kinds = " and ".join(settings["machines"])
        raise Unsupported(f"Stack {stack} has packages for {kinds} only, and this machine is {platform.machine()}.")
    python = Stack.of(stack, settings).ensure(say) if settings["locked"] else Path(config["python"] or active_python())
    bare = Environment(python, settings["locked"], tuple(settings["preload"]), (), tuple(settings["env"].items()))
    if not config["pins"]:
        return bare
    return replace(bare, packages=(pins.lay_over(bare, config["pins"], must_import, say),))


def in_image(
    environment: Environment, image: str, framework: str, config: dict[str, Any], say: cache.Say
) -> Environment:
    entered = roots.enter(image, config["image"], config["device"] if machine.has_nvidia_driver() else "cpu", say)
    if environment.locked and not config["stack"]["glibc"]:
        # The stack's own Python may be the host's, linked against its libraries. Any of that version will do.
        site = next(environment.python.parent.parent.glob("lib/python*/site-packages"))
        python = pythons.find_or_install(config["stack"]["python"], _PORTABLE_GLIBC, say)
        environment = replace(environment, python=python, packages=(*environment.packages, site))
    caches = [Path.home() / name for name in _FRAMEWORK_CACHES[framework]] + _named_by(_CACHE_VARIABLES)
    private = tuple(Path.home() / name for name in _BY_PROCESS_ID[framework])
    for folder in (*caches, *private):
        folder.mkdir(parents=True, exist_ok=True)
    prefixes = [python.parent.parent for python in (environment.python, environment.python.resolve())]
    read = (cache.root(), paths.PACKAGE, *prefixes, *_named_by(_CERTIFICATE_VARIABLES))
    return replace(environment, image=entered, access=Access(read, tuple(caches), private=private))


def active_python() -> Path:
    """That of an activated virtual environment, or else of the one that the harness is installed in."""
    activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if activated and Path(activated, "bin", "python").exists():
        return Path(activated, "bin", "python")
    return Path(sys.executable)


def entry_script(say: cache.Say) -> Path:
    """A script beside a link to our package, which thus enters a stack without the packages installed next to it."""

    def build(folder: Path) -> None:
        folder.mkdir()
        (folder / "harness").symlink_to(paths.PACKAGE)
        (folder / "worker.py").write_text(_ENTRY)

    folder = cache.root() / "entries" / cache.key(str(paths.PACKAGE), _ENTRY)
    cache.build_once(folder, build, lambda built: (built / "harness").exists(), say)
    return folder / "worker.py"


def _named_by(variables: tuple[str, ...]) -> list[Path]:
    return [Path(os.environ[name]).expanduser().absolute() for name in variables if os.environ.get(name)]
