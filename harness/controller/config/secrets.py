"""Takes the secrets out of planned cells, so that nothing made from a cell can hold one."""

import functools
import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from harness.controller.config import schema
from harness.controller.config.compose import leaves
from harness.controller.config.plan import Task, inputs
from harness.errors import InputError
from harness.protocol import command, secrets
from harness.protocol.secrets import Found

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_SETTING = re.compile(r"[+~]*([\w.-]+)=(.+)", re.DOTALL)
# The controller acts on these, so a word in them stays a word, though a password may be the same one.
_OWN_SECTIONS = {each.name for each in fields(schema.Config)} - {"env", "trainer"}


def withheld(tasks: Sequence[Task]) -> list[Task]:
    """The same cells with placeholders. The real values go into this process's environment, which workers inherit."""
    vault = _Vault()
    return [vault.task(task) for task in tasks]


class _Vault:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}  # of each value's variable
        self._text = functools.cache(self._withheld_text)
        self._secrets_in = functools.cache(_secrets_in)

    def task(self, task: Task) -> Task:
        typed, paths = {*task.overrides, *task.composed}, {key for key, _ in inputs(task)}
        config = {key: self._value(key, value, typed, paths) for key, value in task.config.items()}
        overrides, composed = (
            {key: text if key in paths else self._as_typed(key, text, config) for key, text in texts.items()}
            for texts in (task.overrides, task.composed)
        )
        for key in (key for key, value in task.cell.swept if overrides[key] != value):
            raise InputError(f"{key} holds a secret, so it cannot be swept: its value would stand in the cell's id.")
        deepspeed = self._value("deepspeed.options", task.deepspeed, typed, paths)
        return replace(task, config=config, deepspeed=deepspeed, overrides=overrides, composed=composed)

    def _value(self, key: str, value: Any, typed: set[str], paths: set[str]) -> Any:
        if isinstance(value, dict):
            typed = typed | {f"{key}.{name}" for name in value} if key in typed else typed
            return {name: self._value(f"{key}.{name}", item, typed, paths) for name, item in value.items()}
        if type(value) in (int, float) and secrets.is_secret(key, str(value)):
            return self._placeholder(key, str(value), "" if key.startswith("env.") else secrets.NUMBER)
        if not isinstance(value, str | list) or key in paths:  # a path must stay one
            return value
        # The shell may have put an exported password into any value that was typed.
        with_words = key in typed and key.partition(".")[0] not in _OWN_SECTIONS
        if isinstance(value, str):
            return self._text(key, value, with_words)
        if all(isinstance(item, str | int | float) for item in value):
            return self._words(key, value, with_words)
        return [self._value(key, item, typed, paths) for item in value]

    def _withheld_text(self, key: str, text: str, with_words: bool) -> str:
        if key != command.KEY or not text:
            return self._words(key, [text], with_words)[0]
        program, *words = shlex.split(text)
        own = [*self._words(key, [program], False), *self._words(key, words, with_words)]
        return text if own == [program, *words] else shlex.join(own)

    def _words(self, key: str, words: list[Any], with_words: bool) -> list[Any]:
        """A command's, or a list's items. Each may be the value of the one before it."""
        own, before = [], ""
        for word, text in zip(words, map(str, words), strict=True):
            found = self._secrets_in(key, before, text, with_words)
            own.append(self._replaced(key, text, found) if found else word)
            before = f"{before.rpartition(' ')[2]} {text}"
        return own

    def _as_typed(self, key: str, text: str, config: dict[str, Any]) -> str:
        """An override's text may hold a whole list or mapping, whose secrets were found in the config."""
        if not self._names:
            return self._text(key, text, False)
        own = {name: value for name, value in leaves(config) if f"{name}.".startswith(f"{key}.")}
        names = secrets.PLACEHOLDER.findall(str(own))
        if names and isinstance(own.get(key), str):
            return str(own[key])
        spellings = (rf"(?<![^\W_]){re.escape(os.environ[name])}(?![^\W_])" for name in names)
        found = [Found(*each.span(), "token") for spelling in spellings for each in re.finditer(spelling, text)]
        return self._text(key, self._replaced(key, text, found), False)

    def _replaced(self, key: str, text: str, found: list[Found]) -> str:
        return secrets.replaced(text, found, functools.partial(self._placeholder, key))

    def _placeholder(self, key: str, value: str, ending: str = "") -> str:
        if secrets.PLACEHOLDER.search(value):
            return value
        if (value, ending) not in self._names:
            own = secrets.PREFIX + re.sub(r"[^A-Z0-9]", "_", key.upper())
            names = (own + f"_{number}" * (number > 1) + ending for number in itertools.count(1))
            self._names[value, ending] = next(name for name in names if os.environ.setdefault(name, value) == value)
        return f"<{self._names[value, ending]}>"


def _secrets_in(key: str, before: str, word: str, with_words: bool) -> list[Found]:
    """A word is a whole value, whatever spaces and commas it has."""
    secrets.revealed(word)  # refuses a placeholder that has no value, before any long work
    option = before.rpartition(" ")[2]
    is_its_value = _OPTION.fullmatch(option) and not word.startswith("--") and secrets.is_secret(option, word)
    if is_its_value or secrets.is_secret(key, word):
        return [Found(0, len(word), "bare")]
    if (setting := _SETTING.fullmatch(word)) and secrets.is_secret(setting[1], setting[2]):
        return [Found(*setting.span(2), "bare")]
    shift = len(before) + 1
    found = [Found(each.start - shift, each.end - shift, each.kind) for each in secrets.find(f"{before} {word}")]
    return [
        each
        for each in found
        if each.start >= 0 and (each.kind != "word" or (with_words and not word[each.start : each.end].isdigit()))
    ]
