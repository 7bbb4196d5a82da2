"""The view in which a job sees its real paths, and all that it changes lands in the cell's `files/`."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from harness.errors import Unsupported
from harness.protocol.confinement import CELL, Confinement
from harness.protocol.spec import CellSpec
from harness.runtime.process.confine import kernel
from harness.runtime.process.confine.folders import is_in
from harness.runtime.process.confine.layers import Layers, mount_overlay

TEMPORARY = "/.tmp"  # short, since a data loader's workers make their sockets in it
WRITTEN = "/.written"  # the upper folder, read-only
_SHARED_MEMORY = "/dev/shm"


def move_in(spec: CellSpec, confinement: Confinement, here: str) -> None:
    """A process that joins the namespace later is in the view at once. `here` is the job's working folder."""
    stage, start = tempfile.mkdtemp(dir=confinement.work), Path.cwd()
    kernel.mount("stage", stage, kind="tmpfs")
    try:
        # Or a mount of the cell's folder would bring along all that is put together in it.
        kernel.mount("", stage, kernel.UNBINDABLE)
        kernel.mount(_assemble(spec, confinement, here, Path(stage, "parts")), "/", kernel.MOVE)
    finally:
        kernel.unmount(stage)
    os.chroot("/..")  # unlike "/", this enters what is mounted on the root
    os.chdir(start)


def _assemble(spec: CellSpec, confinement: Confinement, here: str, parts: Path) -> str:
    """Returns the root of the view."""
    _in_memory(parts)
    layers = Layers(confinement, here, parts).plan()
    root, own = layers[0].overlay, [each for each in layers if is_in(here, each.place)][-1]
    if not root or not (own.overlay or is_in(here, *confinement.writable)):
        raise Unsupported(
            f"The job cannot be confined, since the kernel refuses an overlay on {here}. "
            "Work in a copy on a local disk, or let the job really write there with script.writable."
        )
    kernel.bind("/proc", f"{root}/proc")
    if Path("/sys").exists():
        kernel.bind("/sys", f"{root}/sys")
    kernel.bind("/dev", f"{root}/dev", read_only=True)  # devices can still be written to
    _cover_shared_memory(root, parts / "shm", spec.limits.shm_mb)
    for place, overlay in layers[1:]:
        if overlay:
            kernel.mount(overlay, root + place, kernel.MOVE)
        else:
            kernel.bind(place, root + place, read_only=True)
    temporary, links = (tempfile.mkdtemp(dir=confinement.work) for _ in range(2))
    for source, place in ((spec.out, CELL), (links, f"{CELL}/files"), (temporary, TEMPORARY)):
        Path(root + place).mkdir(exist_ok=True)
        kernel.bind(source, root + place)
    Path(root + WRITTEN).mkdir(exist_ok=True)
    kernel.bind(confinement.upper, root + WRITTEN, read_only=True)
    if spec.limits.disk_mb:
        _in_memory(Path(root + CELL, "out"), spec.limits.disk_mb << 20)
    return root


def _cover_shared_memory(root: str, folder: Path, megabytes: int | None) -> None:
    """What is written there stays in memory: a data loader needs the speed, and NCCL cannot pin a disk's pages."""
    real = os.statvfs(_SHARED_MEMORY)
    _in_memory(folder, megabytes << 20 if megabytes else real.f_blocks * real.f_frsize)
    (folder / "upper").mkdir()
    (folder / "upper").chmod(0o1777)
    mount_overlay(root + os.path.realpath(_SHARED_MEMORY), [_SHARED_MEMORY], str(folder / "upper"), folder)


def _in_memory(folder: Path, size: int | None = None) -> None:
    folder.mkdir(exist_ok=True)
    kernel.mount("harness", str(folder), kind="tmpfs", options=f"size={size}" if size else "")
