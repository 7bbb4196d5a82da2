"""Chooses the mounts that make a copy-on-write view of the whole file system, and makes its overlays.

One overlay shows one file system, so each mount needs its own. In a user namespace the kernel also refuses a folder
that has a mount beneath it, as `/` always has. Such a folder is rebuilt from its entries where a script is likely to
write, and is read-only elsewhere.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple, Sequence

from harness.protocol.confinement import Confinement
from harness.runtime.process.confine import kernel, owners
from harness.runtime.process.confine.folders import WITHOUT_MOUNTS, is_in

OF_THE_KERNEL = ("/dev", "/proc", "/sys")
# A socket does not answer through an overlay, and the others can hold hundreds of mounts.
_SERVICES = ("/run", "/snap", "/var/lib", "/boot", "/efi")
_ROOTS_OWN = ("/usr", "/etc", "/root", "/lost+found")  # no other user writes there, and each overlay takes time
_MOST_ENTRIES = 64  # of a rebuilt folder outside the working folder, since each costs a mount
# Without `volatile`, the end of each overlay waits until the whole disk is written.
_OPTIONS = "userxattr,volatile,index=off"


class Layer(NamedTuple):
    place: str
    overlay: str | None  # where it waits to be moved to `place`. Without one, the real thing is shown read-only


class Layers:
    def __init__(self, confinement: Confinement, here: str, stage: Path) -> None:
        self._files, self._work, self._stage = confinement.upper, Path(confinement.work), stage
        self._here, self._hidden = here, confinement.hidden
        self._used = [here, *confinement.likely]
        self._likely = [*self._used, *(os.path.realpath(each) for each in (Path.home(), "/tmp", "/var/tmp"))]
        self._mounts = kernel.mounts()
        self._left = (*_SERVICES, *(_ROOTS_OWN if os.geteuid() else ()))
        self._numbers, self._copier = itertools.count(), owners.Copier()
        self._adopted = self._new_folder()

    def plan(self) -> list[Layer]:
        """Each comes before those that lie on it."""
        # A user namespace cannot copy up a folder that is somebody else's, such as /home.
        for folder in filter(os.path.isdir, self._likely):
            owners.make_like(folder, self._files)
        for folder in filter(os.path.isdir, self._hidden):
            os.setxattr(owners.make_like(folder, self._files), "user.overlay.opaque", b"y")
        if os.geteuid():
            self._copier.adopt(self._used, self._hidden, self._adopted)
        # Of /dev/shm nothing else is kept.
        in_memory = _outermost([each for each in self._used if each.startswith("/dev/shm/")])
        return [layer for place in ["/", *in_memory] for layer in self._cover(place)]

    def _cover(self, place: str) -> list[Layer]:
        """Inner overlays are made first, since the kernel complains of an upper folder inside one that is in use."""
        if place in OF_THE_KERNEL or is_in(place, *self._hidden):
            return []
        is_on_the_way = any(is_in(each, place) for each in self._likely)
        is_left = is_in(place, *self._left) and not is_on_the_way and not is_in(place, self._here)
        if is_left or not os.path.isdir(place):  # noqa: PTH112 (Path raises where a mount may not be entered)
            return [Layer(place, None)]
        lower, inner = self._whole(place), self._mounts_in(place)
        if not lower and (is_on_the_way or is_in(place, self._here)):
            with contextlib.suppress(OSError):
                lower, inner = self._rebuild(place) or (lower, inner)
        if not lower:
            ways = [each for each in self._likely if each != place and is_in(each, place) and Path(each).is_dir()]
            inner = _outermost([*inner, *(str(Path(place, Path(each).relative_to(place).parts[0])) for each in ways)])
        above = [layer for each in inner for layer in self._cover(each)]
        try:
            return [Layer(place, self._overlay(place, lower) if lower else None), *above]
        except OSError:
            if place == "/":
                raise
            return [Layer(place, None), *above]

    def _whole(self, place: str) -> str | None:
        """A path to the folder that an overlay will take. A plain bind mount is refused for the same reason."""
        if not self._mounts_in(place):
            return place
        for path in [place, *([WITHOUT_MOUNTS + place] if place != "/" else [])]:
            with contextlib.suppress(OSError):
                trial = self._new_folder()
                kernel.mount(path, trial, kernel.BIND)
                kernel.unmount(trial)
                return path
        return None

    def _mounts_in(self, place: str) -> list[str]:
        inside = [each for each in self._mounts if each != place and is_in(each, place)]
        return list(filter(os.path.exists, _outermost(inside)))

    def _rebuild(self, place: str) -> tuple[str, list[str]] | None:
        """A stand-in for the folder, and the entries that are still to be mounted on it."""
        entries = list(Path(place).iterdir())
        if len(entries) > _MOST_ENTRIES and place != "/" and not is_in(place, self._here):
            return None
        folder, inner = self._new_folder(), []
        for entry in entries:
            stand_in = Path(folder, entry.name)
            if os.path.lexists(self._files + str(entry)) and not entry.is_dir():
                continue  # an earlier attempt wrote it
            if entry.is_symlink():
                shutil.copy2(entry, stand_in, follow_symlinks=False)
            elif not self._copier.copy(entry, stand_in):  # an overlay cannot hold a single file
                stand_in.mkdir() if entry.is_dir() else stand_in.touch()
                if str(entry) in self._mounts or not _is_empty(entry):
                    inner.append(str(entry))
        return folder, [each for each in inner if each != WITHOUT_MOUNTS]

    def _overlay(self, place: str, lower: str) -> str:
        overlay = self._new_folder()
        lowers = [*filter(os.path.isdir, [self._adopted + place]), lower]
        mount_overlay(overlay, lowers, owners.make_like(place, self._files), self._work)
        return overlay

    def _new_folder(self) -> str:
        folder = self._stage / str(next(self._numbers))
        folder.mkdir()
        return str(folder)


def mount_overlay(place: str, lowers: Sequence[str], upper: str, work: Path) -> None:
    own = Path(tempfile.mkdtemp(dir=work))
    with contextlib.ExitStack() as opened:

        def name(folder: str) -> str:
            """By its descriptor, since a path may hold the commas and colons that separate options."""
            descriptor = os.open(folder, os.O_PATH)
            opened.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        opened.callback(_open_up, own)
        folders = f"lowerdir={':'.join(map(name, lowers))},upperdir={name(upper)},workdir={name(str(own))}"
        kernel.mount("overlay", place, 0, "overlay", f"{_OPTIONS},{folders}")


def _is_empty(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError:
        return False


def _outermost(places: list[str]) -> list[str]:
    found: list[str] = []
    for place in sorted(places, key=lambda each: each.split("/")):
        if not is_in(place, *found[-1:]):
            found.append(place)
    return found


def _open_up(folder: Path) -> None:
    """The kernel gives its work folders no permissions at all, so their owner could not remove them."""
    folder.chmod(stat.S_IRWXU)
    for inner in filter(Path.is_dir, folder.iterdir()):
        _open_up(inner)
