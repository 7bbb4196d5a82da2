"""A root around one of conda-forge's sysroots, which hold CentOS's own builds of glibc."""

import platform
import shutil
from pathlib import Path
from typing import Any

from harness.controller.envs import conda
from harness.errors import BuildError, Unsupported


def build(root: Path, glibc: str, packages: list[str], edits: list[dict[str, Any]]) -> None:
    if platform.machine() != "x86_64":
        raise Unsupported(f"This image has an x86_64 glibc, and this machine is {platform.machine()}.")
    usr = root / "usr"
    conda.install(packages, usr, glibc)
    sysroot = usr / "x86_64-conda-linux-gnu" / "sysroot"
    # A copy: the installed files are hard links into the downloads, which an edit must never reach.
    shutil.copytree(sysroot / "lib64", root / "lib64", symlinks=True, ignore=shutil.ignore_patterns("*.a", "*.o"))
    shutil.copy(sysroot / "usr/bin/ldd", usr / "bin/ldd")
    for unneeded in (sysroot.parent, usr / "include", usr / "share"):
        shutil.rmtree(unneeded, ignore_errors=True)
    (usr / "lib64").symlink_to("lib")
    (root / "bin").symlink_to("usr/bin")
    if not (usr / "bin/sh").exists():
        (usr / "bin/sh").symlink_to("bash")
    for edit in edits:
        apply_edit(root, **edit)


def apply_edit(root: Path, file: str, offset: int, old: str, new: str) -> None:
    path = (root / file).resolve()
    if not path.is_relative_to(root.resolve()) or len(old) != len(new):
        raise BuildError(f"An edit must stay inside the image and keep the length of {file}.")
    contents = bytearray(path.read_bytes())
    place = slice(offset, offset + len(old) // 2)
    if contents[place].hex() != old:
        raise BuildError(f"{file} has {contents[place].hex()} at {offset:#x}, not {old}. It is another build.")
    contents[place] = bytes.fromhex(new)
    mode = path.stat().st_mode
    path.unlink()  # never through a hard link
    path.write_bytes(contents)
    path.chmod(mode)
