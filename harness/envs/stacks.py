"""Builds a locked stack into the cache."""

import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config import catalog
from harness.envs import cache, locks, machine, pythons, uv
from harness.errors import BuildError


@dataclass(frozen=True)
class Stack:
    name: str
    python_version: str
    requirements: tuple[str, ...]
    build: str  # auto, cpu or cuda
    glibc: str | None
    wheels: str | None

    @classmethod
    def of(cls, name: str, settings: dict[str, Any]) -> "Stack":
        if not settings["python"]:
            raise BuildError(f'Stack {name} names no Python version. Add, for example, python: "3.11" to its file.')
        return cls(
            name,
            settings["python"],
            tuple(settings["requirements"]),
            settings["build"],
            settings["glibc"],
            settings["platform"],
        )

    @property
    def lock(self) -> Path:
        return catalog.group_files("stack")[self.name].with_suffix(".lock")

    @property
    def flavour(self) -> str:
        """Which build of torch is wanted."""
        return self.build if self.build != "auto" else "cuda" if machine.has_nvidia_driver() else "cpu"

    @property
    def folder(self) -> Path:
        key = cache.key(
            self.python_version,
            self.requirements,
            locks.read(self.lock),
            platform.machine(),
            *filter(None, [self.glibc, self.wheels]),
        )
        return cache.root() / "stacks" / f"{self.name}-{self.flavour}-{key}"

    @property
    def is_built(self) -> bool:
        return _has_python(self.folder)

    def ensure(self, say: cache.Say) -> Path:
        """The stack's Python, built first if need be."""
        try:
            cache.build_once(self.folder, lambda folder: self._build(folder, say), _has_python, say)
        except (BuildError, OSError) as error:
            raise BuildError(
                f"Stack {self.name} could not be built. Check the network, pip's index settings and the space in "
                f"{cache.root()}, or run in an environment of your own with stack=current.\n{error}"
            ) from None
        return self.folder / "bin" / "python"

    def _build(self, folder: Path, say: cache.Say) -> None:
        say(f"Building stack {self.name} ({self.flavour}) in {self.folder}. This happens once, and takes minutes.")
        uv.run(
            "venv",
            "--relocatable",
            "--no-project",
            "--python",
            pythons.find_or_install(self.python_version, self.glibc, say),
            folder,
        )
        locked = locks.read(self.lock)
        if missing := [each for each in self.requirements if locks.name_of(each) not in locked]:
            raise BuildError(f"{self.lock} lacks {', '.join(missing)}. Run `harness lock {self.name}`.")
        source = self._choose_torch(folder, locked, say) if "torch" in locked else []
        # As constraints: the lock lists the CUDA packages too, and only what the chosen torch needs is installed.
        constraints = folder / "constraints.txt"
        constraints.write_text("\n".join(locked.values()))
        options = ["--python", str(folder), "--constraints", str(constraints), "--compile-bytecode", *source]
        options += [f"--python-platform={self.wheels}"] if self.wheels else []
        uv.run("pip", "install", *options, *self.requirements, say=say)

    def _choose_torch(self, folder: Path, locked: dict[str, str], say: cache.Say) -> list[str]:
        """Put the wanted build of torch into `locked`, and return the options with which uv finds it."""
        pin = locks.pin_of(locked["torch"])
        if self.flavour == "cpu":
            # Where pip would look and, only if asked, in PyTorch's own index. The lock has no hash of this build.
            for source in ([], ["--torch-backend=cpu"]) if self.build == "cpu" else ([],):
                try:
                    uv.run("pip", "install", "--python", folder, "--dry-run", "--no-deps", *source, f"{pin}+cpu")
                except BuildError:
                    continue
                locked["torch"] = f"{pin}+cpu"
                return source
            if self.build == "cpu":
                raise BuildError(f"Found no {pin}+cpu. Put that wheel in a folder, and name it in PIP_FIND_LINKS.")
            say(
                f"Found no {pin}+cpu where pip looks. Taking the default build, with several GB of CUDA packages. "
                "stack.build=cpu gets the small one from PyTorch's own index."
            )
        locked["torch"] = locked["torch"].replace("==", "===", 1)  # == would take a +cpu wheel that is at hand
        return []


def _has_python(folder: Path) -> bool:
    """False too once the Python that the stack links to has been removed."""
    return (folder / "bin" / "python").exists()
