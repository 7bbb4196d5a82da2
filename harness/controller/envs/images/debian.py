"""A Debian root, unpacked by mmdebstrap. No package script runs, so it needs no privilege."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from harness.controller.envs import cache, programs
from harness.errors import BuildError, Unsupported

_KEYRINGS = "usr/share/keyrings"
_SUITES = ("bullseye", "bookworm", "trixie")
_UNKNOWN_KEY = re.compile(r"NO_PUBKEY|is not signed|Missing key")


def build(root: Path, suite: str, packages: list[str], say: cache.Say) -> None:
    tools = _tools(say)
    try:
        _extract(tools, tools / _KEYRINGS, root, suite, packages)
    except BuildError as error:
        if suite not in _SUITES[1:] or not _UNKNOWN_KEY.search(str(error)):
            raise
        say(f"This machine's Debian keys are too old for {suite}. Taking newer ones from the release before it.")
        shutil.rmtree(root, ignore_errors=True)
        with tempfile.TemporaryDirectory() as folder:
            # Each release has the keys of the next, so every step is verified by the one before.
            build(Path(folder, "keys"), _SUITES[_SUITES.index(suite) - 1], ["debian-archive-keyring"], say)
            _extract(tools, Path(folder, "keys", _KEYRINGS), root, suite, packages)
    if "mawk" in packages and not (root / "usr/bin/awk").exists():
        (root / "usr/bin/awk").symlink_to("mawk")  # its package script would have


def _extract(tools: Path, keys: Path, root: Path, suite: str, packages: list[str]) -> None:
    options = ["--mode=chrootless", "--variant=extract", "--skip=check/chrootless", f"--keyring={keys}"]
    options.append("--skip=check/signed-by")  # or it puts the host's keyring in the place of these keys
    mirror = filter(None, [os.environ.get("HARNESS_DEBIAN_MIRROR")])
    programs.run([tools / "usr/bin/mmdebstrap", *options, f"--include={','.join(packages)}", suite, root, *mirror])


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
