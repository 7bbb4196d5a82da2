"""The Python that a stack is built on: this machine's, or else conda-forge's."""

import contextlib
import shutil
from pathlib import Path

from harness.controller.envs import cache, conda, uv
from harness.errors import BuildError


def find_or_install(version: str, glibc: str | None, say: cache.Say) -> Path:
    """Given a `glibc`, always conda-forge's: the machine's own Python would not start on an older system."""
    if glibc is None:
        with contextlib.suppress(BuildError):
            # With no cache, or a full disk would pass for a machine that lacks this Python.
            return Path(uv.run("python", "find", "--system", "--no-project", "--no-cache", version).splitlines()[-1])
    prefix = cache.root() / "pythons" / (f"{version}-glibc{glibc}" if glibc else version)
    # A conda prefix cannot be renamed, so a mark says that it is whole.
    mark = prefix / "complete"
    with cache.locked(prefix, say):
        if not mark.exists():
            say(f"Installing Python {version} from conda-forge.")
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                conda.install([f"python {version}.* *_cpython"], prefix, glibc)
            except BuildError as error:
                raise BuildError(f"Python {version} could not be installed. {error}") from None
            mark.touch()
    return prefix / "bin" / "python"
