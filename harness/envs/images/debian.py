"""A Debian root, unpacked by mmdebstrap. No package script runs, so it needs no privilege."""

import shutil
from pathlib import Path

from harness.envs import cache, programs
from harness.errors import Unsupported

_KEYRINGS = "usr/share/keyrings"


def build(root: Path, suite: str, packages: list[str], say: cache.Say) -> None:
    tools = _tools(say)
    options = ["--mode=chrootless", "--variant=extract", "--skip=check/chrootless", f"--keyring={tools / _KEYRINGS}"]
    programs.run([tools / "usr/bin/mmdebstrap", *options, f"--include={','.join(packages)}", suite, root])
    if not (root / "usr/bin/awk").exists():
        (root / "usr/bin/awk").symlink_to("mawk")  # its package script would have


def _tools(say: cache.Say) -> Path:
    """The root of a system with mmdebstrap and Debian's keys: this one, or those two packages unpacked in the cache."""
    if Path("/usr/bin/mmdebstrap").exists() and Path("/", _KEYRINGS, "debian-archive-keyring.gpg").exists():
        return Path("/")
    if not all(map(shutil.which, ["apt-get", "dpkg-deb", "perl"])):
        raise Unsupported(
            "A Debian image is built by mmdebstrap, which needs apt and perl. Or use image=oci:debian:12."
        )

    def unpack(folder: Path) -> None:
        say("Fetching mmdebstrap through apt, without installing it.")
        (folder / "apt/lists/partial").mkdir(parents=True)
        private = ["-o", f"Dir::State::Lists={folder}/apt/lists", "-o", f"Dir::Cache={folder}/apt"]
        programs.run(["apt-get", *private, "update"])
        programs.run(["apt-get", *private, "download", "mmdebstrap", "debian-archive-keyring"], cwd=folder / "apt")
        for package in folder.glob("apt/*.deb"):
            programs.run(["dpkg-deb", "--extract", package, folder])
        shutil.rmtree(folder / "apt")

    folder = cache.root() / "tools" / "mmdebstrap"
    cache.build_once(folder, unpack, Path.is_dir, say)
    return folder
