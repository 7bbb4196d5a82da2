"""Whether this machine can confine a job, and what would enable it."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import paths
from harness.errors import Unsupported

_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),  # Ubuntu, from 24.04
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
    ("user.max_mnt_namespaces", "0", "15000"),
    ("user.max_net_namespaces", "0", "15000"),
)
_IN_A_CONTAINER = "Start a Docker container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined."
_LACKS = {
    "namespace": ("it forbids user namespaces", _IN_A_CONTAINER),
    "network": ("it forbids network namespaces", _IN_A_CONTAINER),
    "redirect": ("its kernel cannot redirect connections", "Run: sudo modprobe -a nft_chain_nat nft_redir"),
    "overlay": (
        "its kernel refuses an overlay",
        "That needs Linux 5.13, and TMPDIR on a local disk. In Docker, that is a volume (-v).",
    ),
}


def store_for(folder: Path | None, with_network: bool) -> Path:
    """Where an overlay can keep its files: in `folder` if it can, or else in one for temporary files."""
    found = _try(with_network)
    if folder and found not in _LACKS:
        is_beside = Path(found).stat().st_dev == folder.stat().st_dev
        found = str(folder) if is_beside else _try(with_network, folder)
    if found not in _LACKS:
        return Path(found)
    what, remedy = _LACKS[found]
    if found in ("namespace", "network") and (settings := _forbidding_settings()):
        remedy = f"Run: sudo sysctl {' '.join(settings)}"
    raise Unsupported(
        f"This machine cannot keep a job that is cut short or altered from your files and from the network: {what}. "
        f"{remedy}"
    )


def lack() -> str | None:
    try:
        store_for(None, with_network=True)
    except Unsupported as reason:
        return str(reason)
    return None


@functools.cache
def _try(with_network: bool, *own: Path) -> str:
    folders = [*map(str, own), tempfile.gettempdir(), "/var/tmp", "/tmp", "/dev/shm"]
    command = [
        sys.executable,
        "-m",
        "harness.runtime.process.confine.trial",
        "closed" if with_network else "open",
        *folders,
    ]
    return os.fsdecode(subprocess.check_output(command, cwd=paths.PACKAGE.parent, stdin=subprocess.DEVNULL))


def _forbidding_settings() -> list[str]:
    files = {name: Path("/proc/sys", name.replace(".", "/")) for name, _, _ in _SWITCHES}
    return [
        f"{name}={allowing}"
        for name, forbidding, allowing in _SWITCHES
        if files[name].exists() and files[name].read_text().strip() == forbidding
    ]
