"""Runs a command in a root with bubblewrap: the system's folders are the image's, and the rest is the host's."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.controller.envs import cache, conda
from harness.controller.envs.images.access import Access
from harness.runtime.process.confine.folders import WITHOUT_MOUNTS

_SYSTEM = ("bin", "etc", "lib", "lib32", "lib64", "libx32", "sbin", "usr")
# What makes names, users and certificates work as on the host.
_HOST_SETTINGS = ("hosts", "nsswitch.conf", "resolv.conf", "passwd", "group", "localtime", "ssl", "pki", "pip.conf")
_TEMPORARY = "/.tmp"


@dataclass(frozen=True)
class Sandbox:
    bwrap: Path
    root: Path
    has_gpus = False  # the driver's libraries are the host's

    def command(self, inner: list[str], access: Access, variables: dict[str, str], folder: Path) -> list[str]:
        wanted = {path.resolve(): writable for path, writable in access.mounts()}
        settings = [path for name in _HOST_SETTINGS if (path := Path("/etc", name)).exists()]
        borrowed = [*settings, *(path for path in wanted if path.parts[1] in _SYSTEM and len(path.parts) > 2)]
        options = ["--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", _TEMPORARY]
        for entry in Path("/").iterdir():
            if entry.name not in (*_SYSTEM, "proc", "dev") and entry.is_dir():
                options += _as_it_is(entry, entry)
                if access.is_confined:
                    options += _as_it_is(entry, Path(WITHOUT_MOUNTS, entry.name))
        for name in _SYSTEM:
            options += self._system(Path("/", name), borrowed)
        for path in settings:
            options += ["--ro-bind", str(path), str(path)]
        for path, writable in sorted(wanted.items()):
            if path in borrowed or path.parts[1] not in _SYSTEM:
                options += ["--bind" if writable else "--ro-bind", str(path), str(path)]
        for path in access.private:
            options += ["--tmpfs", str(path.resolve())]
        options += ["--remount-ro", "/"]
        options += ["--setenv", "TMPDIR", _TEMPORARY, "--setenv", "TRITON_CACHE_DIR", _TEMPORARY]
        return [str(self.bwrap), *options, "--unsetenv", "LD_LIBRARY_PATH", "--chdir", str(folder), "--", *inner]

    def _system(self, path: Path, borrowed: list[Path]) -> Iterator[str]:
        """A folder of the image. One that is to hold something of the host's is put together entry by entry."""
        source = self.root / path.relative_to("/")
        if path in borrowed or not (source.exists() or source.is_symlink()):
            return
        if source.is_dir() and not source.is_symlink() and any(each.is_relative_to(path) for each in borrowed):
            for entry in source.iterdir():
                yield from self._system(path / entry.name, borrowed)
        else:
            yield from _as_it_is(source, path)


def _as_it_is(source: Path, place: Path) -> list[str]:
    if source.is_symlink():
        return ["--symlink", str(source.readlink()), str(place)]
    return ["--ro-bind", str(source), str(place)]


def find_or_install(say: cache.Say) -> Path:
    """The system's own first: some systems allow only that one to make a user namespace."""
    if found := shutil.which("bwrap"):
        return Path(found)

    def install(folder: Path) -> None:
        say("Installing bubblewrap from conda-forge.")
        conda.install(["bubblewrap"], folder)

    folder = cache.root() / "tools" / "bubblewrap"
    cache.build_once(folder, install, Path.is_dir, say)
    return folder / "bin" / "bwrap"
