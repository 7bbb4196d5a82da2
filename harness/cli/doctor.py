"""Show what can run on this machine, and how to get the rest. Nothing is built or downloaded."""

import argparse
import platform
import shutil
from collections.abc import Iterator

from harness.controller.config import catalog
from harness.controller.config.compose import group
from harness.controller.envs import cache, machine
from harness.controller.envs.environment import Environment
from harness.controller.envs.images import oci, roots
from harness.controller.envs.prepare import active_python
from harness.controller.envs.stacks import Stack
from harness.controller.runner.confine import abilities
from harness.errors import BuildError, Unsupported
from harness.runtime.process.supervise.machine import glibc


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def main(options: argparse.Namespace) -> int:
    rows = [*_machine(), *_stacks(), *_images()]
    for name, text in rows:
        print(f"{name:<{max(len(name) for name, _ in rows)}}  {text}")
    return 0


def _machine() -> Iterator[tuple[str, str]]:
    yield "machine", f"{platform.system()} {platform.machine()}, glibc {glibc()}, {machine.cores()} cores"
    for dtype in ("fp16", "bf16"):
        slow = "emulated: fine for the matrix, slow for real work, where precision=fp32 is faster"
        yield f"{dtype} on the CPU", slow if machine.emulates(dtype) else "native"
    absent = "no NVIDIA GPU or driver: device=cuda is unsupported, and every engine runs on the CPU"
    yield "GPU", _cards(driver) if (driver := machine.nvidia_driver()) else absent
    yield "confinement", abilities.lack() or "possible: a job that is cut short or altered cannot touch your files"
    existing = next(folder for folder in [cache.root(), *cache.root().parents] if folder.exists())
    free = shutil.disk_usage(existing).free
    yield (
        "cache",
        f"{cache.root()}: {cache.size() / 1e9:.1f} GB used, {free / 1e9:.0f} GB free (HARNESS_CACHE moves it)",
    )


def _cards(driver: machine.Driver) -> str:
    cards = ", ".join(f"{major}.{minor}" for major, minor in driver.capabilities)
    share = "; gpu.share=true runs every engine on the one card" * (len(driver.capabilities) == 1)
    return f"an NVIDIA driver for CUDA {driver.cuda}, compute capability {cards}: device=cuda uses it{share}"


def _stacks() -> Iterator[tuple[str, str]]:
    for name in catalog.group_files("stack"):
        settings = group("stack", name)
        try:
            yield f"stack {name}", _locked(Stack.of(name, settings)) if settings["locked"] else _current()
        except BuildError as error:
            yield f"stack {name}", str(error)


def _images() -> Iterator[tuple[str, str]]:
    needs = {"debian": "apt, perl and Debian's archive", "sysroot": "conda-forge"}
    for name in catalog.group_files("image"):
        settings = group("image", name)
        if settings["kind"] in needs:
            folder = roots.folder(name, settings)
            unbuilt = f"not built: its first use builds it, which needs {needs[settings['kind']]}"
            yield f"image {name}", f"built: {folder}" if folder.is_dir() else unbuilt
    try:
        yield "image oci:REFERENCE", f"runs through {oci.find_engine().path}"
    except Unsupported as reason:
        yield "image oci:REFERENCE", str(reason)


def _locked(stack: Stack) -> str:
    if folder := stack.built:
        return f"built: {folder / 'bin' / 'python'}"
    return "not built: its first use builds it, which needs a package index"


def _current() -> str:
    environment = Environment(active_python(), locked=False)
    lines = [str(environment.python)]
    for name in catalog.scenario_folders():
        if missing := environment.missing(catalog.load_scenario(name).file.imports):
            lines.append(f"for {name}, install {', '.join(missing)}")
        else:
            lines.append(f"runs {name}")
    if environment.missing(["deepspeed"]):
        lines.append("for zero1 to zero3, install deepspeed")
    return "; ".join(lines)
