"""The case file of a failed cell."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from harness.controller.config import sources
from harness.errors import InputError
from harness.protocol import command
from harness.protocol.basis import STEPS
from harness.protocol.results import CellResult
from harness.tools.capture import signature
from harness.tools.capture.bundle import Bundle

_OF_THIS_MACHINE = ("python", "executor", "nodes.", "device", "threads", "pins", "script.writable", "guards.stop")
_NAME_THE_SCRIPT = ("script.path", "script.args", command.KEY)
_PACKAGES = {
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
    "PIL": "pillow",
    "cv2": "opencv-python",
    "hydra": "hydra-core",
    "paddle": "paddlepaddle",
}
_IN_A_FRAME = re.compile(r"(?:-packages|/stacks/pins-\w+)/(\w+)/")


class Given(msgspec.Struct):
    """What a cell's config.json says. Its secrets stay placeholders, which a `CellSpec` would fill in."""

    config: dict[str, Any]
    framework: str
    is_watch: bool = False
    in_matrix: bool = False


@dataclass(frozen=True)
class Captured:
    case: dict[str, Any]
    bundle: Bundle
    words: list[str]  # its command
    pins: list[str]


def of(name: str, cell: CellResult, spec: Given) -> Captured:
    assert cell.failure
    if "script" not in spec.config:
        raise InputError(f"{cell.id} runs a scenario's own job, and no script. Write its case as a YAML file.")
    bundle, words = _bundled(spec.config["script"])
    pins = _pins(cell, spec, bundle)
    stack = spec.framework if cell.stack == "current" else cell.stack
    image = {} if cell.image == "host" else {"image": cell.image}
    keys = {**_command_keys(words, spec), **_other_keys(cell, spec, bundle), "pins": pins}
    message = bundle.cleaned(next(iter(cell.failure.message.strip().splitlines()), ""))
    known_by = msgspec.to_builtins(signature.of(cell.failure))
    case = {
        "format": 1,
        "title": f"{cell.failure.type} in {cell.failure.where or name}",
        "report": {"source": "captured from a run", "message": message},
        "cause": "Not known yet.",
        "signature": {key: list(value) if key == "frames" else value for key, value in known_by.items() if value},
        "fidelity": {stack: {"match": "exact", "trigger": "reported"}},
        "broken": {
            "variant": name,
            "set": keys,
            "fails_in": [{"precision": cell.precision, "parallel": cell.parallel, "stack": stack, **image}],
        },
    }
    return Captured(case, bundle, words, pins)


def _bundled(script: dict[str, Any]) -> tuple[Bundle, list[str]]:
    given = shlex.split(script["command"]) if script.get("command") else ["python", script["path"], *script["args"]]
    given = list(map(str, given))
    here, entry = Path(script.get("folder") or Path.cwd()), command.parse(given)
    is_a_file = entry.target.endswith((".py", ".sh")) or "/" in entry.target
    target = here / entry.target
    if entry.kind != "code" and is_a_file and not target.exists():
        raise InputError(f"{entry.target} is not here. Run harness capture in the folder in which the job ran.")
    bundle = Bundle([here, *[target.parent] * (entry.target.endswith(".py") and entry.kind == "script")])
    if entry.kind == "module":
        top = entry.target.partition(".")[0]
        for each in (here / top, here / f"{top}.py"):
            bundle.add(each)
    first = "python" if given[0] == entry.python else given[0]
    is_installed = (Path(first).is_absolute() and not Path(first).is_relative_to(here)) or "/bin/" in first
    return bundle, [Path(first).name if is_installed else bundle.of_words(first), *map(bundle.of_words, given[1:])]


def _command_keys(words: list[str], spec: Given) -> dict[str, Any]:
    """As a path and its arguments where that says the same, since a fix then changes only one of them."""
    is_plain = words[0] == "python" and words[1].endswith(".py")
    if is_plain and not (spec.config["script"].get("command") and command.placeholders_in(words)):
        return {"script.path": words[1], "script.args": words[2:]}
    return {command.KEY: shlex.join(words)}


def _other_keys(cell: CellResult, spec: Given, bundle: Bundle) -> dict[str, Any]:
    assert cell.failure
    keys = {}
    for key in cell.composed | cell.overrides:
        # The choice of a file in conf/ is no key: the keys that it set stand for it.
        is_key = key.partition(".")[0] in spec.config and f"~{key}" not in cell.overrides
        is_key = is_key and not (isinstance(spec.config.get(key), dict) and cell.overrides.get(key, "{")[:1] != "{")
        if is_key and not key.startswith((*_OF_THIS_MACHINE, *_NAME_THE_SCRIPT)):
            keys[key] = _cleaned(_at(spec.config, key), bundle)
    if spec.is_watch:  # it ran in full, and as its own launcher chose
        keys["train.max_steps"] = max(STEPS, (cell.failure.step or len(cell.metrics["step"])) + 1)
        keys |= {"ranks": cell.observed.ranks} if (cell.observed.ranks or 1) > 2 else {}
    if not spec.in_matrix:
        keys["script.vary_split"] = False
        keys.setdefault("train.max_steps", spec.config["train"]["max_steps"])
    return keys


def _at(config: dict[str, Any], key: str) -> Any:
    section, _, rest = key.partition(".")
    return config[key] if key in config else _at(config[section], rest)


def _cleaned(value: Any, bundle: Bundle) -> Any:
    if isinstance(value, dict):
        return {key: _cleaned(each, bundle) for key, each in value.items()}
    if isinstance(value, list):
        return [_cleaned(each, bundle) for each in value]
    return bundle.of_words(value) if isinstance(value, str) else value


def _pins(cell: CellResult, spec: Given, bundle: Bundle) -> list[str]:
    """The framework, what the job imports or was pinned to, and what its failure passed through."""
    assert cell.failure
    code = "\n".join(text.decode(errors="replace") for name, text in bundle.files.items() if name.endswith(".py"))
    names = {spec.framework, *sources.packages_in(code), *_IN_A_FRAME.findall(" ".join(cell.failure.frames))}
    names |= {re.split(r"[^\w.-]", pin)[0] for pin in spec.config["pins"]}
    names |= {cell.observed.loop or "", Path(shlex.split(spec.config["script"].get("command") or "python")[0]).name}
    wanted = {canonicalize_name(_PACKAGES.get(name, name)) for name in names} - {"python", "harness"}
    versions = {canonicalize_name(name): version for name, version in (cell.observed.versions or {}).items()}
    return [f"{name}=={versions[name].partition('+')[0]}" for name in sorted(wanted & versions.keys())]
