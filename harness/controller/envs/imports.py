"""Whether an environment's libraries still import under pins. Few of them declare upper bounds."""

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.controller.envs import programs
from harness.controller.envs.environment import Environment
from harness.errors import BuildError

# What training code asks first of each library. Some put off their real imports until then.
_USES = {
    "torch": "import torch; torch.zeros(1).numpy()",
    "torchvision": "import torchvision",
    "torchaudio": "import torchaudio",
    "accelerate": "import accelerate",
    "datasets": "import datasets",
    "transformers": "from transformers import Trainer; Trainer.train",
    "peft": "import peft",
    "deepspeed": "import deepspeed",
    "trl": "from trl import SFTTrainer",
    "timm": "import timm",
    "lightning": "import lightning",
    "paddle": "import paddle",
    "paddlenlp": "import paddlenlp.trainer",
}
# Not an import, but as early: an old Trainer gives accelerate arguments that newer releases have dropped.
TRAINER = "transformers.Trainer"
_MAKE_TRAINER = """
import tempfile, torch, transformers
with tempfile.TemporaryDirectory() as folder:
    transformers.Trainer(model=torch.nn.Linear(1, 1), args=transformers.TrainingArguments(folder, report_to=[]))
"""
_MARK = "harness-imports "
_TRY = f"""
import importlib.metadata, importlib.util, json, os, sys, traceback

def tell(*facts):
    print("\\n{_MARK}" + json.dumps(facts), flush=True)

for module, code in json.loads(sys.argv[1]).items():
    if not importlib.util.find_spec(module.partition(".")[0]):
        continue
    tell(module, "Python crashed", [])
    try:
        exec(code, {{}})
    except Exception as error:
        modules = []
        while error:
            cause, error = error, error.__cause__
            modules += [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(cause.__traceback__)]
        lacking = cause.name if isinstance(cause, ImportError) else getattr(getattr(cause, "obj", 0), "__name__", "")
        owners = {{}}
        for each in importlib.metadata.distributions():
            for line in (each.read_text("RECORD") or "").splitlines():
                owners.setdefault(line.partition("/")[0].partition(".")[0], each)
        tops = dict.fromkeys(str(name).partition(".")[0] for name in [*reversed(modules), lacking])
        names = [owners[top].metadata["Name"] for top in tops if top in owners]
        tell(module, type(cause).__name__ + ": " + " ".join(str(cause).split()), names)
        break
else:
    tell()
os._exit(0)
"""


@dataclass(frozen=True)
class Failure:
    module: str
    error: str
    packages: tuple[str, ...]  # those of its traceback, the innermost first; then the one that lacked a name


def first_failure(beneath: Environment, overlay: Path, changed: set[str]) -> Failure | None:
    """Passes over what fails without the overlay too. `changed` names the packages in it."""
    preloaded = {module: f"import {module}" for module in beneath.preload if not module.startswith("harness.")}
    uses = _USES | {module: code for module, code in preloaded.items() if module not in _USES}
    uses[TRAINER] = _MAKE_TRAINER
    while failure := _try(replace(beneath, packages=(overlay, *beneath.packages)), uses):
        if failure.module in changed or not _try(beneath, {failure.module: uses[failure.module]}):
            return failure
        del uses[failure.module]
    return None


def _try(environment: Environment, uses: dict[str, str]) -> Failure | None:
    lines: list[str] = []
    variables = environment.worker_variables("cpu", (), 1)
    with contextlib.suppress(BuildError):  # a crash, which the last line told of beforehand
        programs.run([environment.python, "-c", _TRY, json.dumps(uses)], Path("/"), variables, lines.append)
    told = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
    if not (told and told[-1]):
        return None
    module, error, names = told[-1]
    return Failure(module, error, ("accelerate",) if module == TRAINER else tuple(map(canonicalize_name, names)))
