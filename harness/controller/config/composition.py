"""Every call of Hydra and OmegaConf.

Importing them and composing takes longer than all the rest of planning, so they are imported late, and what they have
composed is kept beside this module's bytecode, under a hash of all that went into it.
"""

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import paths
from harness.controller.config import schema
from harness.errors import InputError
from harness.protocol import settings
from harness.readers.settings import read_yaml_config

Config = dict[str, Any]
Pairs = tuple[tuple[str, str], ...]

_STARTED = time.localtime()  # so that all cells get the same ${now:...}
_KEPT_IN = Path(importlib.util.cache_from_source(__file__)).parent


def of_scenario(defaults: Config, extended_schema: type, file: Path) -> Config:
    """The common keys, with a scenario's own `defaults` over them."""

    def make() -> Config:
        from hydra import compose, initialize_config_dir
        from hydra.core.config_store import ConfigStore

        ConfigStore.instance().store("schema", extended_schema)
        ConfigStore.instance().store("scenario", defaults)
        with initialize_config_dir(str(paths.builtin("conf")), version_base="1.3"):
            return _plain(compose("config"))

    return _remembered(make, file, paths.builtin("conf"), repr(defaults))


def of_group(file: Path) -> Config:
    """One value of a config group, checked against the schema."""
    name = file.parent.name

    def make() -> Config:
        from hydra import compose, initialize_config_dir
        from omegaconf import OmegaConf

        given = OmegaConf.create(read_yaml_config(file) or {})
        if "defaults" in given:
            with initialize_config_dir(str(file.parent.parent), version_base="1.3"):
                given = compose(f"{name}/{file.stem}")[name]
        return _plain(OmegaConf.merge(OmegaConf.structured(getattr(schema.Config(), name)), given))

    return _remembered(make, file, file.parent.parent, f"{name}/{file.name}")


@functools.cache
def of_project(conf: Path, primary: str, chosen: Pairs, ours: Pairs, origin: str) -> tuple[Config, dict[str, Any]]:
    """A project's `primary` config with the `chosen` options, and what each group came to. Never kept on disk.

    An option of one of `ours` is a cell's axis, so only its name counts: an empty file stands in front of it.
    """
    import tempfile

    from hydra import compose, initialize_config_dir
    from hydra.errors import ConfigCompositionException

    overrides = [
        group + f"={option}" * bool(option) if group[0] == "~" or option[0] == "[" else f"{group}='{option}'"
        for group, option in chosen
    ]
    added: list[str] = []  # groups that are chosen or overridden, and that no defaults list has

    def attempt(front: Path) -> Any:
        late = [group for group, _ in chosen if group in added]
        early = [group for group in added if group not in late]
        defaults = [*({group: None} for group in early), *[primary] * (primary != "null")]
        defaults += [*({group: None} for group in late), "_self_"]
        own = {"searchpath": [f"file://{conf}"]}
        (front / "_harness_.yaml").write_text(json.dumps({"defaults": defaults, "hydra": own}, ensure_ascii=False))
        try:
            return compose("_harness_", overrides, return_hydra_config=True)
        except ConfigCompositionException as error:
            lacking = re.search(r"Could not override '(.+?)'\.", str(error))
            if not lacking or lacking[1] in added:
                raise
            added.append(lacking[1])
            return attempt(front)

    with tempfile.TemporaryDirectory() as front, _blaming(origin):
        for group, option in ours:
            Path(front, group).mkdir(exist_ok=True)
            Path(front, group, f"{option}.yaml").write_text("# @package _global_\n")
        with initialize_config_dir(front, version_base="1.3"):
            config = _plain(attempt(Path(front)))
    hydra = config.pop("hydra")
    if not (hydra["run"]["dir"].startswith("outputs/${now") and hydra["sweep"]["dir"].startswith("multirun/${now")):
        raise InputError(f"{origin}: hydra.run.dir and hydra.sweep.dir are not used. Name the folder with --out.")
    return config, hydra["runtime"]["choices"]


def swept(text: str, options: list[str] | None, most: int) -> list[Any] | None:
    """The values of a sweep in Hydra's grammar. None if it is no sweep. `glob` chooses among a group's `options`."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Glob, QuotedString
    from hydra.errors import HydraException

    def unquoted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: unquoted(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(unquoted, value))
        return value.text if isinstance(value, QuotedString) else value

    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={text}"])
        if override.is_sweep_override() and isinstance(glob := override.value(), Glob):
            return None if options is None else glob.filter(options)
        return list(map(unquoted, itertools.islice(override.sweep_iterator(), most)))
    except (HydraException, ValueError):
        return None


def resolved(config: Config, key: str) -> Any:
    """The value of `key`, with its `${...}` filled in."""
    from omegaconf import OmegaConf

    OmegaConf.register_new_resolver("now", lambda pattern: time.strftime(pattern, _STARTED), replace=True)
    with _blaming(key):
        value = OmegaConf.select(OmegaConf.create(config), key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def converted(value: Any, kind: Any) -> Any:
    """As a structured config converts to `int`, `float` or `bool`. None if it cannot."""
    if type(value) is kind or (kind is float and type(value) is int):
        return kind(value)
    import omegaconf

    node: Any = {int: omegaconf.IntegerNode, float: omegaconf.FloatNode, bool: omegaconf.BooleanNode}[kind]
    try:
        return omegaconf.OmegaConf.create({"value": node(value)}).value
    except omegaconf.errors.OmegaConfBaseException:
        return None


def _remembered(make: Callable[[], Config], file: Path, conf: Path, what: str) -> Config:
    entry = _KEPT_IN / f"{hashlib.sha256(_contents(conf) + what.encode()).hexdigest()[:24]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(entry.read_bytes())
    with _blaming(file):
        config = make()
    with contextlib.suppress(OSError, TypeError):  # the package may be read-only
        if json.loads(text := json.dumps(config)) == config:
            entry.parent.mkdir(parents=True, exist_ok=True)
            partial = entry.with_suffix(f".{os.getpid()}")
            partial.touch(0o600)
            partial.write_text(text)
            partial.replace(entry)
    return config


@functools.cache
def _contents(conf: Path) -> bytes:
    files = [Path(__file__), Path(schema.__file__), Path(settings.__file__), *sorted(conf.rglob("*.[yY]*[mM][lL]"))]
    return hashlib.sha256(
        repr([(file.parts[-2:], file.read_bytes()) for file in files if file.is_file()] + [*schema.GUARDS]).encode()
    ).digest()


@contextlib.contextmanager
def _blaming(place: Path | str) -> Iterator[None]:
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError, TypeError, ValueError, RecursionError) as error:
        said = re.split(r"\n\s*(?:Config search path|Search path):", str(error.__cause__ or error))[0]
        raise InputError(f"{place}: {' '.join(said.split())}") from None


def _plain(node: Any) -> Any:
    from omegaconf import OmegaConf

    return OmegaConf.to_container(node) if OmegaConf.is_config(node) else node
