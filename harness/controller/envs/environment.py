"""An environment that is ready to enter: a stack's Python, in an image or on the host."""

import functools
import json
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.controller.envs import machine
from harness.controller.envs.images.access import Access
from harness.controller.envs.images.roots import Image
from harness.controller.envs.programs import complaint, last_line
from harness.errors import BuildError, Unsupported

# Left over from a launcher around the harness, these would put a cell into somebody else's job.
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
_ALWAYS_SET = (*_THREAD_VARIABLES, "PYTHONHASHSEED", "PYTHONUNBUFFERED", "PYTHONNOUSERSITE", "DS_ACCELERATOR")
_FIND_MISSING = """
import importlib.util, json, sys
print(json.dumps([module for module in sys.argv[1:] if not importlib.util.find_spec(module)]))
"""
_COUNT_GPUS = {
    # device_count() asks NVML, which also counts cards on which this build cannot start CUDA.
    "torch": "import os, torch; os.environ['PYTORCH_NVML_BASED_CUDA_CHECK'] = '0'; "
    "print(torch.cuda.device_count() if torch.cuda.is_available() else 0)",
    "paddle": "import paddle; print(paddle.device.cuda.device_count())",
}
_LOADER_WORDS = re.compile(r".*(version `.*' not found|cannot open shared object|undefined symbol|kernel too old).*")


@dataclass(frozen=True)
class Environment:
    python: Path
    locked: bool
    preload: tuple[str, ...] = ()
    packages: tuple[Path, ...] = ()  # folders that come before the Python's own
    extra: tuple[tuple[str, str], ...] = ()  # the stack's own variables
    image: Image | None = None
    access: Access = field(default_factory=Access)  # what the stack itself needs inside an image

    def command(self, arguments: list[str], variables: dict[str, str], access: Access, folder: Path) -> list[str]:
        """The command that runs this Python, where `folder` is the working folder."""
        inner = [str(self.python), *arguments]
        ours = Access(variables=(*_ALWAYS_SET, *dict(self.extra)))
        return self.image.command(inner, self.access | access | ours, variables, folder) if self.image else inner

    def require_start(self, framework: str) -> None:
        """An image that may not be entered, or on which the stack's libraries do not load, is no fault of the job's."""
        for code in ("pass", f"import {framework}"):
            done = _python(self, code)
            if done.returncode and (words := _LOADER_WORDS.search(done.stderr)):
                raise Unsupported(f"The stack does not start on this image: {words[0].strip()}")
            if done.returncode and code == "pass":
                raise Unsupported(f"The image cannot be entered here: {complaint(done.stderr)}")

    def import_error(self, module: str) -> str | None:
        done = _python(self, f"import {module}")
        return last_line(done.stderr) if done.returncode else None

    def missing(self, modules: Iterable[str]) -> list[str]:
        return list(self._ask(_FIND_MISSING, *modules))

    def gpus(self, framework: str) -> int:
        """No more than CUDA's driver shows, since NVML also counts cards that MIG or a scheduler keeps from us."""
        driver = machine.nvidia_driver()
        if not driver or (self.image and not self.image.has_gpus):
            return 0
        return min(int(self._ask(_COUNT_GPUS[framework])), len(driver.capabilities))

    def variables(self) -> dict[str, str]:
        unwanted = _LAUNCHER_VARIABLES + (("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV") if self.locked else ())
        variables = {"PYTHONHASHSEED": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        variables |= {name: value for name, value in os.environ.items() if name not in unwanted}
        # DeepSpeed looks for the environment's ninja on the path.
        variables["PATH"] = os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)])
        if self.packages:
            folders = [*map(str, self.packages), variables.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        if self.locked:
            variables["PYTHONNOUSERSITE"] = "1"
        return variables | dict(self.extra) | {"PYTHONUNBUFFERED": "1"}

    def worker_variables(self, device: str, gpus: Sequence[int], threads: int) -> dict[str, str]:
        """Libraries read these at import, so a warm parent serves only the cells that share them."""
        variables = self.variables() | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        if device == "cpu":
            return variables | {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
        # Trainer spreads over every GPU that it sees.
        visible = variables.get("CUDA_VISIBLE_DEVICES")
        chosen = [visible.split(",")[number] if visible else str(number) for number in gpus]
        # Asked through NVML, whether there is a GPU does not start CUDA, which a warm parent could not pass on.
        return {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"} | variables | {"CUDA_VISIBLE_DEVICES": ",".join(chosen)}

    def _ask(self, code: str, *arguments: str) -> Any:
        done = _python(self, code, *arguments)
        try:
            return json.loads(last_line(done.stdout))
        except ValueError:
            raise BuildError(f"{self.python} does not run the scenario's packages: {last_line(done.stderr)}") from None


@functools.cache
def _python(environment: Environment, code: str, *arguments: str) -> "subprocess.CompletedProcess[str]":
    variables = environment.variables()
    # Not in the working folder, where a folder named `datasets` would pass for the package.
    command = environment.command(["-c", code, *arguments], variables, Access(), Path("/"))
    try:
        return subprocess.run(
            command, env=variables, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"{command[0]} cannot be started: {error.strerror}.") from None
