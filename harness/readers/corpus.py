"""Reads a corpus to pretrain on: a text file, JSON rows with `text`, or a folder of those."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Iterator

from harness.errors import InputError
from harness.readers.data import (
    JSON_SUFFIXES,
    as_text,
    files_in,
    folded,
    listed,
    read_lines,
    read_records,
    require_format,
)
from harness.readers.json_stream import TOO_LONG

_ALWAYS_READ = (".txt", ".jsonl")


def read_corpus(
    path: str | Path, encoding: str | None = "utf-8", on_blank: Callable[[str], object] | None = None
) -> Iterator[str]:
    """The documents of a text file (one a line), of JSON Lines with `text`, or of a folder of such files.

    A blank line holds no document. Nor does a row whose text is blank: `on_blank` is called with its place.
    """
    documents = (text for file in _files(Path(path), encoding) for text in _documents(file, encoding, on_blank))
    first = next(documents, None)
    if first is None:
        raise InputError(f"{path} holds no text. Write one document a line.")
    yield first
    yield from documents


def corpus_notes(path: str | Path, encoding: str | None = "utf-8") -> Iterator[str]:
    """What `read_corpus` leaves out, or reads in a way that may not be meant."""
    read = _files(Path(path), encoding)
    if unread := sorted({*files_in(Path(path))} - {*read}):
        yield f'Not read, since only .txt files and JSON rows with "text" are: {listed(unread)}.'
    if raw := [file for file in read if file.suffix.lower() not in JSON_SUFFIXES and _first_row(file, encoding)]:
        yield f'Trained on as raw JSON, braces and all: {listed(raw)}. To train on its "text", name it .jsonl.'


def _files(path: Path, encoding: str | None) -> list[Path]:
    if not path.is_dir():
        require_format(path, JSON_SUFFIXES, 'plain text, or JSON Lines with "text"')
        return [path]
    every = list(files_in(path))
    if files := [file for file in every if _is_of_corpus(file, encoding)]:
        return files
    others = f" Convert or unpack {listed(every)}." if every else ""
    raise InputError(f'{path} holds no .txt or .jsonl file, and no JSON rows with "text".{others}')


def _is_of_corpus(file: Path, encoding: str | None) -> bool:
    """A .json beside the data may be a config or an index."""
    suffix = file.suffix.lower()
    return suffix in _ALWAYS_READ or (suffix in JSON_SUFFIXES and "text" in folded(_first_row(file, encoding)))


def _first_row(file: Path, encoding: str | None) -> dict[str, object]:
    """Empty if the file does not begin with one."""
    try:
        if file.suffix.lower() in JSON_SUFFIXES or _first_line(file, encoding).startswith(("{", "[")):
            return next(read_records(file, encoding), ("", {}))[1]
    except InputError as error:
        if str(error).endswith(TOO_LONG) and file.suffix.lower() in JSON_SUFFIXES:  # or its rows would be left out
            raise
    return {}


def _first_line(file: Path, encoding: str | None) -> str:
    return next((line.strip() for _, line in read_lines(file, encoding) if line.strip()), "")


def _documents(file: Path, encoding: str | None, on_blank: Callable[[str], object] | None) -> Iterator[str]:
    if file.suffix.lower() not in JSON_SUFFIXES:
        yield from (line for _, line in read_lines(file, encoding) if line.strip())
        return
    for place, record in read_records(file, encoding):
        fields = folded(record)
        if "text" not in fields:
            raise InputError(f'{place} has no "text", only {", ".join(record) or "{}"}. Rename the field to train on.')
        text = as_text(place, '"text"', fields["text"])
        if text.strip():
            yield text
        elif on_blank:
            on_blank(place)
