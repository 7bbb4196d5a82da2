"""Builds each cell's config.

Hydra composes a scenario once, and each axis value is read once. A cell is then a cheap merge of plain
dictionaries, the later winning: the scenario, its axis values, the command's defaults, the variant, the project's
conf/, the command line. OmegaConf then fills in each `${...}`.
"""

import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from harness import paths
from harness.controller.config import arguments, catalog, composition, rules, schema
from harness.controller.matrix.scenarios import Rule, Scenario
from harness.errors import InputError, choose, suggest
from harness.protocol.cells import Cell
from harness.protocol.settings import Parallel
from harness.runtime import engines

Config = dict[str, Any]

_KINDS = {int: "a whole number", float: "a number", bool: "true or false"}
FOR_THE_SCRIPT = ("script.command", "script.args", "env.")  # a `${...}` that is typed here is the script's own
DELETED = object()  # the value of a key that `~` takes out of a mapping


@dataclass(frozen=True)
class Reference:
    """A value with `${...}` in it, which waits for a cell's whole config."""

    value: Any
    base: Path  # where it starts, if it is a path


def group(name: str, value: str) -> Config:
    """One value of a config group, checked against the schema."""
    return copied(_group(name, value, Path.cwd()))


@functools.cache
def _group(name: str, value: str, _project: Path) -> Config:
    if reference := catalog.oci_reference(name, value):
        return asdict(schema.Image(kind="oci", reference=reference))
    file = catalog.group_files(name).get(choose(name, value, catalog.group_values(name)))
    if file is None:
        return asdict(Parallel(value, engines.named(value).ranks))
    config = composition.of_group(file)
    for key, given in config.items():
        rule = schema.RULES.get(f"{name}.{key}")
        if rule and not rule.reads and given is not None:
            try:
                config[key] = rules.apply(f"{name}.{key}", rule, given, file.parent)
            except InputError as error:
                raise InputError(f"{file}: {error}") from None
    return config


class Composer:
    """The configs of one scenario's cells."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.rules = schema.RULES | scenario.file.keys
        self._project = Path.cwd()
        self._file = scenario.folder / "scenario.yaml"
        try:
            extended = schema.extend(schema.Config, scenario.file.config)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self._file}: {error}") from None
        self.types = schema.key_types(extended)
        self._base = composition.of_scenario(scenario.file.config, extended, self._file)
        self._references = {
            key: Reference(text, scenario.folder)
            for key, text in leaves(self._base)
            if isinstance(text, str) and "${" in text
        }
        self._resolved: dict[str, Any] = {}
        self._variants: dict[str, Config] = {}
        for key in scenario.file.keys:
            self.type_of(key)
        # What the scenario says of an axis's settings must outlive the choice of that axis.
        stated = {key: value for key, value in leaves(scenario.file.config) if key not in self._references}
        self._stated = self.checked(stated, "scenario.yaml")

    def knows(self, key: str) -> bool:
        return key in self.types or self._passes_through(key)

    def has(self, name: str) -> bool:
        """As a key, or as a section."""
        return self.knows(name) or any(key.startswith(f"{name}.") for key in self.types)

    def takes_text(self, key: str) -> bool:
        """Then a comma or a `$` may be meant as it is."""
        kind, rule = self.type_of(key), self.rules.get(key, Rule())
        is_number = (*get_args(kind), kind)[0] in _KINDS or (rule.min, rule.max) != (None, None)
        return not (is_number or rule.choices)

    def checked(self, values: Mapping[str, Any], origin: str) -> Config:
        """Overrides from one of the scenario's files. Paths in them start at its folder."""
        try:
            return {key: self._value(key, value, self.scenario.folder) for key, value in values.items()}
        except InputError as error:
            raise InputError(f"{self.scenario.folder}, {origin}: {error}") from None

    def typed(self, texts: Mapping[str, str]) -> Config:
        """Overrides from the command line. Paths in them start at the working folder."""
        return {key: self._given(key, self._parse(key, text), self._refers(key, text)) for key, text in texts.items()}

    def composed(self, values: Mapping[str, Any]) -> Config:
        """Overrides from the project's conf/. Paths in them start at the working folder, as under Hydra."""
        return {key: self._given(key, value, "${" in repr(value)) for key, value in values.items()}

    def deleted(self, key: str, was_given: bool) -> Config:
        """The override that `~key` stands for. A key that cannot be unset goes back to its default."""
        kind = self.type_of(key)
        if key not in self.types:
            files = [self._stated, self.scenario.file.matrix.set, *self.scenario.variants.values()]
            if not was_given and not any(f"{name}.".startswith(f"{key}.") for each in files for name in each):
                raise InputError(f"~{key}: nothing sets {key}, so it cannot be deleted.")
            return {key: DELETED}
        if kind is Any or type(None) in get_args(kind):
            return {key: None}
        if get_origin(kind) in (list, dict):
            return {key: get_origin(kind)()}
        if not was_given:
            raise InputError(f"~{key}: {key} must have a value. Give it another with {key}=VALUE.")
        return {}

    def expanded(self, values: Mapping[str, Any]) -> Config:
        """Overrides that the scenario derived from the command line."""
        return {key: self._value(key, value, Path.cwd()) for key, value in values.items()}

    def config(self, cell: Cell, defaults: Config, overrides: Config) -> Config:
        if cell.variant not in self._variants:
            variant = self.scenario.variants[cell.variant]
            self._variants[cell.variant] = self.checked(variant, f"variant {cell.variant}")
        chosen = {
            name: _group(name, value, self._project) for name, value in cell.axes.items() if name in schema.GROUPS
        }
        config = copied(self._base | chosen)
        assigned = self._stated | defaults | self._variants[cell.variant] | overrides
        references = {key: each for key, each in self._references.items() if key not in assigned}
        for key, value in assigned.items():
            if isinstance(value, Reference):
                references[key] = value
            else:
                assign(config, key, copied(value))
        if references:
            self._resolve(config, references)
        return config

    def _resolve(self, config: Config, references: dict[str, Reference]) -> None:
        """OmegaConf is slow, so it gets only the sections that are named, and cells that agree in them share it."""
        named = repr([(key, each.value) for key, each in references.items()])
        needed = {name: _escaped(section) for name, section in config.items() if name in named}
        for key, each in references.items():
            assign(needed, key, each.value)
        if (name := repr(needed)) not in self._resolved:
            self._resolved[name] = {key: self._filled_in(needed, key, each.base) for key, each in references.items()}
        for key, value in self._resolved[name].items():
            assign(config, key, copied(value))

    def _filled_in(self, config: Config, key: str, base: Path) -> Any:
        value = composition.resolved(config, key)
        if get_origin(self.type_of(key)) is list and isinstance(value, list) and len(value) == 1:
            value = value[0] if isinstance(value[0], list) else value  # `key=${a.list}` was read as a list of one
        return self._value(key, value, base)

    def _given(self, key: str, value: Any, is_reference: bool) -> Any:
        self.type_of(key)
        return Reference(value, Path.cwd()) if is_reference else self._value(key, value, Path.cwd())

    def _refers(self, key: str, text: str) -> bool:
        """A typed `${...}` is text where it makes sense as that: in a path that exists, or if it names no key."""
        if "${" not in text or key.startswith(FOR_THE_SCRIPT):
            return False
        if self.rules.get(key, Rule()).reads:
            return not os.path.exists(paths.absolute(text, Path.cwd()))  # noqa: PTH110 (that raises for a long name)
        return not self.takes_text(key) or any(map(self.has, re.findall(r"\$\{\s*([\w.]+)\s*\}", text)))

    def _passes_through(self, key: str) -> bool:
        return any(get_origin(kind) is dict and key.startswith(f"{name}.") for name, kind in self.types.items())

    def type_of(self, key: str) -> Any:
        if key in self.types:
            return str | None if self.types[key] is Any and self.rules.get(key, Rule()).reads else self.types[key]
        if self._passes_through(key) and all(key.split(".")):
            return Any
        if inside := [name for name in self.types if name.startswith(f"{key}.")]:
            raise InputError(f'"{key}" is a section. Set one of its keys: {", ".join(inside)}.')
        by_last_name = [name for name in self.types if name.endswith(f".{key}")]
        hint = suggest(by_last_name[0] if by_last_name else key, [*self.types, *schema.GROUPS, "variant"])
        name = self.scenario.name
        raise InputError(f'{name} has no key "{key}".{hint} `harness run {name} --cfg` prints them all.')

    def _parse(self, key: str, text: str) -> Any:
        kind = self.type_of(key)
        if key.startswith("env."):
            return text
        if kind is Any or get_origin(kind) is dict:
            return arguments.untyped(key, text)
        if get_origin(kind) is list:
            items = [] if text == "null" else arguments.split_list(text)
            is_text = kind == list[str] or self.rules.get(key, Rule()).text
            return items if is_text else [arguments.untyped(key, item) for item in items]
        return None if text == "null" and type(None) in get_args(kind) else text

    def _value(self, key: str, value: Any, base: Path) -> Any:
        kind = self.type_of(key)
        if get_origin(kind) in (list, dict):
            if not isinstance(value, get_origin(kind)):
                raise InputError(f'{key} takes a {"list" if get_origin(kind) is list else "mapping"}, not "{value}".')
            value = list(map(str, value)) if kind == list[str] else value
        elif kind is not Any and not (value is None and type(None) in get_args(kind)):
            value = self._convert(key, value, (*get_args(kind), kind)[0])
        return rules.apply(key, self.rules[key], value, base) if key in self.rules and value is not None else value

    def _convert(self, key: str, value: Any, kind: type) -> Any:
        if kind is str:
            return str(value)
        converted = composition.converted(value, kind)
        if not isinstance(converted, int | float) or not math.isfinite(converted):
            raise InputError(f'{key} takes {_KINDS[kind]}, not "{value}".')
        return converted


def leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def assign(config: Config, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(config.get(section), dict):
            config[section] = {}
        config = config[section]
    if value is DELETED:
        config.pop(name, None)
    else:
        config[name] = value


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def copied(value: Any) -> Any:
    """Five times as fast as `copy.deepcopy`, which counts at 10,000 cells."""
    if isinstance(value, dict):
        return {key: copied(item) if isinstance(item, dict | list) else item for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value
