"""Installs conda packages with rattler: `conda_installer.py PREFIX DOWNLOADS GLIBC SPEC...`. GLIBC may be empty.

It is a program of its own, because rattler's threads can abort a Python that is shutting down.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: str, downloads: str, glibc: str, *specs: str) -> None:
    system = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    if glibc:
        system = [package for package in system if package.name.normalized != "__glibc"]
        system.append(
            rattler.GenericVirtualPackage(
                rattler.PackageName("__glibc"), rattler.Version(glibc), rattler.BuildString("0")
            )
        )
    channel = os.environ.get("HARNESS_CONDA_MIRROR") or "conda-forge"
    gateway = rattler.Gateway(cache_dir=Path(downloads, "index"))
    records = await rattler.solve([channel], specs, gateway=gateway, virtual_packages=system)
    await rattler.install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
