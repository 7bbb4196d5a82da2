"""Adds a confined job's downloads to the hubs' real caches. Nothing there is replaced, and nothing else is added."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

_GIT_HASH = re.compile(r"[0-9a-f]{40}")
_BLOCK = 1 << 20


def of_hubs(variables: Mapping[str, str]) -> list[Path]:
    def named(*names: str, usual: Path) -> Path:
        return next((Path(variables[name]).expanduser() for name in names if variables.get(name)), usual)

    cache = named("XDG_CACHE_HOME", usual=Path.home() / ".cache")
    hub = named("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", usual=named("HF_HOME", usual=cache / "huggingface") / "hub")
    others = [named("TRANSFORMERS_CACHE", usual=hub), named("TORCH_HOME", usual=cache / "torch") / "hub/checkpoints"]
    others.append(named("PPNLP_HOME", usual=Path.home() / ".paddlenlp") / "models")
    return list(dict.fromkeys(each.resolve() for each in [hub, *others]))


def keep_downloads(upper: Path, cache: Path, downloads: Mapping[str, int]) -> None:
    """`downloads` has the SHA-256 and the size of each that the gateway passed whole. What is kept leaves `upper`."""
    own = Path(f"{upper}{cache}")
    written = {path: path.relative_to(own) for path in own.rglob("*") if path.is_file() or path.is_symlink()}
    kept = {path for path in written if path.suffix == ".lock"}
    for path, name in written.items():
        with contextlib.suppress(OSError):  # a cache that is full, or not ours, costs only another download
            if _is_download(path, name, downloads) and path.resolve().is_relative_to(own):
                _add(path.resolve(), cache / name)
                kept |= {path, path.resolve()}
    for path, name in sorted(written.items(), key=lambda item: "refs" in item[1].parts):
        with contextlib.suppress(OSError):
            if _describes_download(path, name, cache):
                _add(path, cache / name)
                kept.add(path)
    for path in kept:
        path.unlink(missing_ok=True)


def _is_download(file: Path, name: Path, downloads: Mapping[str, int]) -> bool:
    """The Hub's blobs may have come in pieces, but are named for their content. They may be links to a common store."""
    size, is_blob = file.stat().st_size, name.parent.name == "blobs"
    if not is_blob and (file.is_symlink() or size not in downloads.values()):
        return False
    plain, of_git = hashlib.sha256(), hashlib.sha1(b"blob %d\0" % size)
    with file.open("rb") as opened:
        while block := opened.read(_BLOCK):
            plain.update(block)
            if _GIT_HASH.fullmatch(file.name):
                of_git.update(block)
    return plain.hexdigest() in downloads or (is_blob and file.name in (plain.hexdigest(), of_git.hexdigest()))


def _describes_download(file: Path, name: Path, cache: Path) -> bool:
    """The entries through which the Hub's client finds a repository's blobs."""
    repository = cache / name.parts[0]
    match name.parts[1:2]:
        case ("snapshots",) if file.is_symlink():
            blob = Path(os.path.normpath(cache / name.parent / file.readlink()))
            return blob.parent == repository / "blobs" and blob.exists()
        case ("refs",):
            commit = file.read_text(errors="replace")
            return bool(_GIT_HASH.fullmatch(commit)) and (repository / "snapshots" / commit).is_dir()
        case (".no_exist",):
            return not file.stat().st_size
    return False


def _add(file: Path, real: Path) -> None:
    """As a hard link, which appears whole, and fails where the name is taken."""
    real.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        try:
            os.link(file, real, follow_symlinks=False)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with tempfile.TemporaryDirectory(prefix=".", dir=real.parent) as folder:
                os.link(shutil.copy2(file, folder, follow_symlinks=False), real, follow_symlinks=False)
