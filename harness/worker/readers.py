"""Reads users' text files. The controller runs the same readers first, to refuse a bad file before any long work."""

from __future__ import annotations

import codecs
import itertools
import json
import re
from pathlib import Path
from typing import Any, Iterator

from harness.errors import InputError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".docx", ".pdf", ".gz", ".zip")
# Undecodable bytes come through as lone surrogates, so that the message can name their line.
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


def read_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Each line with its number, without its line end or a byte-order mark."""
    remedy = "Set data.encoding to the file's own (gbk, utf-16, cp1252, ...), or save it as UTF-8."
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise InputError(f'data.encoding: "{encoding}" is no known encoding. Try utf-8, gbk or utf-16.') from None
    try:
        with Path(path).open(encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if _NOT_TEXT.search(line):
                    raise InputError(f"{path} line {number} is not {encoding} text. {remedy}")
                yield number, line.rstrip("\n").lstrip("\ufeff")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. {remedy}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_records(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a JSON Lines file or a JSON list, each with its place in the file, for messages."""
    lines = read_lines(path, encoding)
    first = next(((number, line) for number, line in lines if line.strip()), None)
    if first is None:
        return
    rows: Iterator[tuple[str, Any]]
    if first[1].lstrip().startswith("["):
        whole = _parse("\n".join([first[1], *(line for _, line in lines)]), path, first[0])
        rows = ((f"{path} item {number}", row) for number, row in enumerate(whole, 1))
    else:
        filled = ((number, line) for number, line in itertools.chain([first], lines) if line.strip())
        rows = ((f"{path} line {number}", _parse(line, path, number)) for number, line in filled)
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f'{place}: expected an object such as {{"name": "value"}}, not {json.dumps(row)[:40]}.')
        yield place, row


def read_corpus(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    """The documents of a text file (one a line), of JSON Lines with `text`, or of a folder of `*.txt`.

    A blank line or text holds no document.
    """
    documents = (text for file in _corpus_files(Path(path)) for text in _documents(file, encoding) if text.strip())
    first = next(documents, None)
    if first is None:
        raise InputError(f"{path} holds no text.")
    yield first
    yield from documents


def files_in(path: Path) -> Iterator[Path]:
    """A file itself, or a folder's files in order, without hidden ones and without the folders of our own runs."""
    if path.is_file():
        yield path
    for entry in sorted(path.iterdir()) if path.is_dir() else ():
        is_a_run = any((entry / name).is_file() for name in ("run.json", "results.json")) and (
            (entry / "logs").is_dir() or (entry / "cells").is_dir()
        )
        if not entry.name.startswith(".") and not is_a_run:
            yield from files_in(entry)


def _corpus_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if path.suffix.lower() in _OTHER_FORMATS:
            raise InputError(f'{path}: a corpus is plain text, or JSON Lines with "text". Convert this {path.suffix}.')
        return [path]
    files = [file for file in files_in(path) if file.suffix.lower() in (".txt", ".jsonl")]
    if not files:
        raise InputError(f"{path} holds no .txt or .jsonl file.")
    return files


def _documents(file: Path, encoding: str) -> Iterator[str]:
    if file.suffix.lower() not in _JSON_SUFFIXES:
        yield from (line for _, line in read_lines(file, encoding))
        return
    for place, record in read_records(file, encoding):
        key = "text" if "text" in record else next((key for key in record if key.strip().lower() == "text"), None)
        if key is None:
            raise InputError(f'{place} has no "text", only {", ".join(record) or "{}"}. Rename the field to train on.')
        text = record[key]
        if not isinstance(text, str):
            raise InputError(f'{place}: "text" is {json.dumps(text)[:40]}, not a string. Quote it, or remove the row.')
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f'{place}: "text" holds half of a \\u surrogate pair. Remove it, or complete the pair.')
        yield text


def _parse(text: str, path: str | Path, first_line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} line {first_line + error.lineno - 1}, column {error.colno}: broken JSON ({error.msg}). "
            "Write one object a line, or one list of objects."
        ) from None
