"""The secrets that this process was given: in its variables, its arguments, and the `.env` files that it may load."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
from pathlib import Path
from typing import Iterator
from urllib.parse import quote, unquote

from harness.protocol.secrets import forms
from harness.protocol.secrets.found import Found
from harness.protocol.secrets.names import PREFIX, is_secret

LOG_PIPES = "HARNESS_LOG_INODES"  # of the pipes through which a keeper copies this process's output
_NOTICE = re.compile(r"\0harness-secret ((?:[0-9a-f]{2})+)\0")
_LONGEST_NOTICE = 4096  # a pipe takes this much in one piece

_DOTENV_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(\S+(?: +[^\s#]\S*)*))""", re.M
)
_LARGEST_DOTENV = 100_000
_SHORTEST_TOKEN, _LONGEST_WORD = 8, 15
# A word is no secret as a part of a longer one, of a path, of a file's name or of a cell's id, or as a name.
_ALONE = (
    r"{0}(?:(?<![\w/]{0})|(?<=\\[nrt]{0})|(?<=[\[;]\dm{0})|(?<=[\[;]\d\dm{0}))(?<!\w[.-]{0})(?![\w/=]|[.-]\w|['\"]:)"
)
# Nor is a number one where it is plainly a count, a line, a time, a setting or an item of a list.
_NO_FIGURE = (
    r"(?<!(?:line|step|rank) {0})(?<!\.py:{0})(?<![=\[-]{0})(?<!['\"]: {0})(?<!\d[:,]{0})(?<!\d, {0})(?![:,]\d|%)"
)

_values: frozenset[str] = frozenset()
_looked_at: tuple[int, int] | None = None


def values() -> frozenset[str]:
    """A job that loads a `.env` adds variables, and their number is quick to check."""
    if _looked_at != (len(os.environ), len(sys.argv)):
        look_again()
    return _values


def look_again() -> None:
    global _looked_at, _values
    _looked_at = (len(os.environ), len(sys.argv))
    variables = [*dict(os.environ).items(), *_of_dotenv_files()]
    new = {secret for name, value in variables for secret in _secrets_of(name, value, is_variable=True)}
    new |= {secret for name, value in _of_arguments() for secret in _secrets_of(name, value, is_variable=False)}
    new -= _values
    _values |= new
    _tell_keeper(new)


def without_notices(text: str) -> str:
    """In a keeper, which thus learns what its ranks know."""
    global _values
    if not (told := _NOTICE.findall(text)):
        return text
    _values |= {os.fsdecode(bytes.fromhex(each)) for each in told}
    return _NOTICE.sub("", text)


def identity(descriptor: int) -> str:
    status = os.fstat(descriptor)
    return f"{status.st_dev}:{status.st_ino}"


def find(text: str, secrets: frozenset[str]) -> Iterator[Found]:
    for spelling, pattern, is_word in _patterns(secrets):
        for found in pattern.finditer(text) if spelling in text else ():
            yield Found(*found.span(), "word" if is_word else "token")


@functools.lru_cache(maxsize=1)
def _patterns(secrets: frozenset[str]) -> list[tuple[str, re.Pattern[str], bool]]:
    patterns = []
    for value in secrets:
        is_word = len(value) < _SHORTEST_TOKEN or (len(value) <= _LONGEST_WORD and (value.isalpha() or value.isdigit()))
        for spelling in {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(os.fsencode(value), safe="")}:
            shape = _ALONE + _NO_FIGURE * value.isdigit() if is_word else "{0}"
            patterns.append((spelling, re.compile(shape.format(re.escape(spelling)), re.ASCII), is_word))
    return patterns


def _secrets_of(name: str, value: str, is_variable: bool) -> Iterator[str]:
    in_urls = [value[found.start : found.end] for found in forms.in_context(value)] if "://" in value else []
    for secret in [*in_urls, *[value] * is_secret(name, value, is_variable)]:
        yield secret.strip() or secret
        yield from (line for line in secret.splitlines() if len(line) >= _SHORTEST_TOKEN)
        if (in_urls or name.startswith(PREFIX)) and is_secret("password", password := secret.partition(":")[2]):
            yield from (password, unquote(password))  # without its user


def _of_arguments() -> Iterator[tuple[str, str]]:
    words = list(map(str, sys.argv))
    for before, word in zip(words, words[1:]):
        if setting := re.fullmatch(r"[+~]*([\w.-]+)=(.*)", word, re.DOTALL):
            yield setting[1], setting[2]
        if re.fullmatch(r"--?[\w.-]+", before) and not word.startswith("--"):
            yield before, word


def _of_dotenv_files() -> Iterator[tuple[str, str]]:
    """Where python-dotenv looks. A job that reads one may never put its values among its variables."""
    files = [Path(word) for word in map(str, sys.argv) if word.endswith(".env")]
    with contextlib.suppress(OSError):
        starts = {Path.cwd(), *(Path(str(script)).absolute().parent for script in sys.argv[:1])}
        files += {folder / ".env" for start in starts for folder in (start, *start.parents)}
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            if file.is_file() and file.stat().st_size <= _LARGEST_DOTENV:
                for name, *spellings in _DOTENV_LINE.findall(file.read_text("utf-8-sig", "surrogateescape")):
                    yield name, "".join(spellings)


def _tell_keeper(new: set[str]) -> None:
    """Through the log's own pipe, from which the keeper takes each notice out. It cannot see what a job has loaded."""
    notices = [b"\0harness-secret %s\0" % os.fsencode(value).hex().encode() for value in new]
    for descriptor in (1, 2) if notices else ():
        with contextlib.suppress(OSError):
            if identity(descriptor) in os.environ.get(LOG_PIPES, "").split():
                for notice in (each for each in notices if len(each) <= _LONGEST_NOTICE):
                    os.write(descriptor, notice)
                return
