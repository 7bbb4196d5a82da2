"""Runs a command in any OCI image, through Docker or Podman."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.controller.envs import cache
from harness.controller.envs.images.access import Access
from harness.controller.envs.programs import complaint
from harness.errors import BuildError, Unsupported
from harness.protocol import secrets
from harness.runtime.process.confine.folders import WITHOUT_MOUNTS

_PASSED_ON = (
    secrets.PREFIX,
    "HF_",
    "SSL_",
    "REQUESTS_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "CUDA_",
    "NCCL_",
    "HOME",
    "XDG_CACHE",
)
_OF_THE_HOST = {"PATH", "CUDA_HOME", "CUDA_PATH"}  # an image has its own
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Engine:
    path: Path
    is_podman: bool  # which may be installed as `docker`
    is_rootless: bool

    @property
    def user(self) -> str:
        """The option with which a cell's files belong to the user who ran it."""
        if not self.is_rootless:
            return f"--user={os.geteuid()}:{os.getegid()}"
        return "--userns=keep-id" if self.is_podman else "--user=0:0"  # a rootless Docker's root is that user

    @property
    def gpus(self) -> str:
        return "--device=nvidia.com/gpu=all" if self.is_podman else "--gpus=all"


@dataclass(frozen=True)
class Container:
    engine: Engine
    reference: str
    has_gpus: bool

    def command(self, inner: list[str], access: Access, variables: dict[str, str], folder: Path) -> list[str]:
        options = ["--rm", "--interactive", "--network=host", "--shm-size=8g", f"--workdir={folder}"]
        # SELinux refuses mounts that have no label, and labelling them would change the user's files.
        options += [self.engine.user, "--security-opt=label=disable", *[self.engine.gpus] * self.has_gpus]
        for path, writable in (access | Access(read=(folder,))).mounts():
            source, target = _field("source", path), _field("target", path)
            options.append(f"--mount=type=bind,{source},{target}{'' if writable else ',readonly'}")
        options += [f"--mount=type=tmpfs,{_field('target', path)},tmpfs-mode=1777" for path in access.private]
        if access.is_confined:
            options += ["--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]
            source, target = _field("source", folder), _field("target", Path(f"{WITHOUT_MOUNTS}{folder}"))
            options += [f"--mount=type=bind,{source},{target},readonly"] * (folder != Path("/"))
        # By name alone, so that no token shows in the list of processes.
        ours = (name for name, value in variables.items() if os.environ.get(name) != value or name in access.variables)
        names = {*ours, *(name for name in variables if name.upper().startswith(_PASSED_ON))}
        names -= _OF_THE_HOST - {*access.variables} | {"PATH"}
        options += [f"--env={name}" for name in sorted(names)]
        options += [
            f"--env=PATH={Path(inner[0]).parent}:{_SYSTEM_PATH}",
            "--env=TRITON_CACHE_DIR=/tmp",
            "--env=USER=user",
        ]
        return [str(self.engine.path), "run", *options, f"--entrypoint={inner[0]}", self.reference, *inner[1:]]


def _field(key: str, path: Path) -> str:
    """Of --mount, which is a line of CSV, in which a path may hold a comma."""
    return '"{}={}"'.format(key, str(path).replace('"', '""'))


def pull(reference: str, device: str, say: cache.Say) -> Container:
    engine = find_engine()
    if _run(engine.path, "image", "inspect", reference).returncode:
        say(f"Pulling {reference} with {engine.path.name}.")
        if (pulled := _run(engine.path, "pull", reference)).returncode:
            raise BuildError(f"{engine.path.name} could not pull {reference}: {complaint(pulled.stderr)}")
    if device == "cpu":
        return Container(engine, reference, has_gpus=False)
    tried = _run(engine.path, "run", "--rm", engine.gpus, "--entrypoint=true", reference)
    if tried.returncode:
        problem = f"{engine.path.name} cannot give a container a GPU: {complaint(tried.stderr)}"
        if device == "cuda":
            raise Unsupported(f"{problem} Install NVIDIA's container toolkit.")
        say(f"{problem} The cells of {reference} run on the CPU.")
    return Container(engine, reference, has_gpus=not tried.returncode)


@functools.cache
def find_engine() -> Engine:
    complaints = []
    for name in ("docker", "podman"):
        if not (found := shutil.which(name)):
            complaints.append(f"{name} is not installed")
        elif (asked := _run(Path(found), "info")).returncode:
            complaints.append(f"{name} says: {complaint(asked.stderr)}")
        else:
            is_podman = "buildahVersion" in asked.stdout
            is_rootless = re.search(r"^\s*rootless(: true)?$", asked.stdout, re.M)
            return Engine(Path(found), is_podman, bool(is_rootless))
    raise Unsupported(f"An oci: image needs a running Docker or Podman ({'; '.join(complaints)}).")


def _run(engine: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([engine, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
