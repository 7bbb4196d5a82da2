"""An environment that is ready to enter: its Python, what that can do, and the variables that a worker gets."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import paths
from harness.envs import cache, machine, pins
from harness.envs.stacks import Stack
from harness.errors import BuildError

# Left over from a launcher around the harness, these would put a cell into somebody else's job.
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_FIND_MISSING = (
    "import importlib.util as u, json, sys; print(json.dumps([m for m in sys.argv[1:] if not u.find_spec(m)]))"
)


@dataclass(frozen=True)
class Environment:
    python: Path
    locked: bool
    preload: tuple[str, ...] = ()
    overlay: Path | None = None
    extra: tuple[tuple[str, str], ...] = ()  # the stack's own variables

    def missing(self, modules: Iterable[str]) -> list[str]:
        return list(_ask(self, _FIND_MISSING, *modules))

    def gpus(self) -> int:
        return int(_ask(self, "import torch; print(torch.cuda.device_count())")) if machine.has_nvidia_driver() else 0

    def variables(self) -> dict[str, str]:
        unwanted = _LAUNCHER_VARIABLES + (("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV") if self.locked else ())
        variables = {"PYTHONHASHSEED": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "GLOO_SOCKET_IFNAME": "lo"}
        variables |= {name: value for name, value in os.environ.items() if name not in unwanted}
        # DeepSpeed looks for the environment's ninja on the path.
        variables["PATH"] = os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)])
        if self.overlay:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.overlay), variables.get("PYTHONPATH")]))
        return variables | dict(self.extra) | {"PYTHONUNBUFFERED": "1"}

    def worker_variables(self, device: str, gpus: int, threads: int) -> dict[str, str]:
        """Libraries read these at import, so a warm parent serves only the cells that share them."""
        variables = self.variables()
        variables |= dict.fromkeys(
            ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], str(threads)
        )
        if device == "cpu":
            return variables | {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
        # Trainer spreads over every GPU that it sees.
        visible = variables.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        return variables | {"CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[:gpus])}


def prepare(name: str, config: dict[str, Any], say: cache.Say) -> Environment:
    settings = config["stack"]
    python = Stack.of(name, settings).ensure(say) if settings["locked"] else Path(config["python"] or active_python())
    overlay = pins.lay_over(python, config["pins"], settings["locked"], say) if config["pins"] else None
    return Environment(python, settings["locked"], tuple(settings["preload"]), overlay, tuple(settings["env"].items()))


def active_python() -> Path:
    """That of an activated virtual environment, or else of the one that the harness is installed in."""
    activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if activated and Path(activated, "bin", "python").exists():
        return Path(activated, "bin", "python")
    return Path(sys.executable)


def entry_script(say: cache.Say) -> Path:
    """A script beside a link to our package, which thus enters a stack without the packages installed next to it."""

    def build(folder: Path) -> None:
        folder.mkdir()
        (folder / "harness").symlink_to(paths.PACKAGE)
        (folder / "worker.py").write_text(
            'from harness.worker.main import main\n\nif __name__ == "__main__":\n    main()\n'
        )

    folder = cache.root() / "entries" / cache.key(str(paths.PACKAGE))
    cache.build_once(folder, build, lambda built: (built / "harness").exists(), say)
    return folder / "worker.py"


@functools.cache
def _ask(environment: Environment, code: str, *arguments: str) -> Any:
    command = [str(environment.python), "-c", code, *arguments]
    try:
        # Not in the working folder, where a folder named `datasets` would pass for the package.
        done = subprocess.run(command, env=environment.variables(), cwd="/", capture_output=True, text=True, check=True)
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError) as error:
        detail = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[-1]
        raise BuildError(
            f"{environment.python} does not run as a Python with the scenario's packages: {detail}"
        ) from None
