"""The Python that a stack is built on: this machine's, or else conda-forge's."""

import asyncio
import shutil
from pathlib import Path

from harness.envs import cache, uv
from harness.errors import BuildError


def find_or_install(version: str, say: cache.Say) -> Path:
    try:
        return Path(uv.run("python", "find", "--system", "--no-project", version).splitlines()[-1])
    except BuildError:
        return from_conda_forge(version, say)


def from_conda_forge(version: str, say: cache.Say) -> Path:
    prefix = cache.root() / "pythons" / version
    # A conda prefix cannot be renamed, so a mark says that it is whole.
    mark = prefix / "complete"
    with cache.locked(prefix, say):
        if not mark.exists():
            say(f"Installing Python {version} from conda-forge.")
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_install(version, prefix))
            except Exception as error:  # rattler's errors share no base class
                raise BuildError(f"Python {version} is not on this machine, and conda-forge failed: {error}") from None
            mark.touch()
    return prefix / "bin" / "python"


async def _install(version: str, prefix: Path) -> None:
    import rattler

    downloads = cache.root() / "downloads" / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* *_cpython"],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
