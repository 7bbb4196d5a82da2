"""A project's own Hydra configs in `conf/`. What they compose counts as typed, beneath the real command line."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_origin

from harness import paths
from harness.controller.config import catalog, composition, schema
from harness.controller.config.arguments import CONFIG_NAME, DELETE
from harness.controller.config.compose import Composer, Config, leaves
from harness.errors import InputError, choose

_MISSING = "???"


@dataclass(frozen=True)
class Composed:
    choices: dict[str, str] = field(default_factory=dict)  # of the harness's own groups, such as precision
    keys: Config = field(default_factory=dict)
    origin: str = ""


def conf_folder() -> Path:
    """That of the working folder, or of the project whose job.py was started."""
    return Path(os.path.relpath(paths.search_path("conf")[-1]))


def primary_file() -> Path:
    return conf_folder() / "config.yaml"


def is_choice(composer: Composer, key: str, text: str) -> bool:
    """Whether an override chooses files. A folder that has the name of a key does not take that key away."""
    name = key.removeprefix(DELETE).partition("@")[0]
    if key == CONFIG_NAME or name in schema.GROUPS:
        return key != "executor"  # that is chosen for each cell, like an axis
    if name in composer.types and (get_origin(composer.types[name]) is not dict or text.startswith("{")):
        return False
    return bool(re.fullmatch(r"\w[\w/-]*", name)) and (conf_folder() / name).is_dir()


def options(group: str) -> list[str]:
    folder = conf_folder() / group.partition("@")[0]
    return sorted(str(file.relative_to(folder).with_suffix("")) for file in folder.rglob("[!.]*.yaml"))


def primary_scenarios() -> list[str]:
    """Those that conf/config.yaml is for. It may be the config of the user's own script, so it is not parsed."""
    text = primary_file().read_text(errors="replace") if primary_file().is_file() else ""
    found = re.search(r"^\ufeff?scenario:(.*(?:\n[ -].*)*)", re.sub(r"#.*", "", text), re.M)
    return re.findall(r"\w[\w.-]*", found[1]) if found else []


def composed(composer: Composer, texts: Mapping[str, str]) -> Composed:
    """Of `texts`, only the choices count."""
    chosen = {key: text for key, text in texts.items() if is_choice(composer, key, text)}
    primary = chosen.pop(CONFIG_NAME, primary_file().stem if composer.scenario.name in primary_scenarios() else "null")
    primary = primary.removesuffix(".yaml")
    if primary == "null" and not chosen:
        return Composed()
    files = [] if primary == "null" else [choose(CONFIG_NAME, primary, [*options(""), "null"])]
    for group, option in chosen.items():
        if not group.startswith(DELETE) and not option.startswith("["):
            files.append(f"{group.partition('@')[0]}/{choose(group, option, options(group))}")
    origin = " with ".join(f"{conf_folder() / name}.yaml" for name in files) or f"{conf_folder()}/"
    ours = tuple((group, value) for group in schema.GROUPS for value in catalog.group_values(group))
    # As in a usual defaults list, an experiment comes last, so that it can override the other groups.
    ordered = tuple(sorted(chosen.items(), key=lambda pair: pair[0] == "experiment"))
    config, choices = composition.of_project(conf_folder().absolute(), primary, ordered, ours, origin)
    keys = {key: value for key, value in leaves(config) if key != "scenario"}
    for group in keys.keys() & set(schema.GROUPS):
        raise InputError(f"{origin}: {group} is a group. Choose it under defaults, as `- override /{group}: NAME`.")
    for key in keys:
        if key.startswith("experiment.") and not composer.has("experiment"):
            raise InputError(f"{origin} sets {key}. To set keys from the top, begin it with `# @package _global_`.")
    return Composed({group: choices[group] for group in schema.GROUPS if choices.get(group)}, keys, origin)


def checked(composer: Composer, keys: Config, origin: str) -> Config:
    try:
        for key in (key for key, value in keys.items() if value == _MISSING):
            raise InputError(f"{key} has no value. Add {key}=VALUE to the command.")
        return composer.composed(keys)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
