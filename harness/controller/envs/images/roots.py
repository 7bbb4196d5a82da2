"""From an image's settings to something that runs commands inside it. The root is built on first use."""

import platform
from pathlib import Path
from typing import Any

from harness.controller.envs import cache
from harness.controller.envs.images import bubblewrap, debian, oci, sysroot
from harness.errors import BuildError

Image = bubblewrap.Sandbox | oci.Container


def folder(name: str, settings: dict[str, Any]) -> Path:
    if settings["kind"] == "folder":
        return Path(settings["path"])
    return cache.root() / "images" / f"{name}-{cache.key(settings, platform.machine())}"


def enter(name: str, settings: dict[str, Any], device: str, say: cache.Say) -> Image:
    if settings["kind"] == "oci":
        return oci.pull(settings["reference"], device, say)

    def build(root: Path) -> None:
        say(f"Building image {name} in {folder(name, settings)}. This happens once.")
        if settings["kind"] == "debian":
            debian.build(root, settings["suite"], settings["packages"], say)
        else:
            sysroot.build(root, settings["glibc"], settings["packages"], settings["edits"])

    try:
        bwrap = bubblewrap.find_or_install(say)
        if settings["kind"] != "folder":
            cache.build_once(folder(name, settings), build, Path.is_dir, say)
    except (BuildError, OSError) as error:
        raise BuildError(
            f"Image {name} could not be built. Check the network and the space in {cache.root()}.\n{error}"
        ) from None
    return bubblewrap.Sandbox(bwrap, folder(name, settings))
