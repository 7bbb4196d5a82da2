"""Reads a corpus as documents of sentences. It needs no Paddle, so the controller runs it first.

Text has one sentence a line, spaces between words, and a blank line between documents.
"""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from records import Words, read_records

from harness.job import InputError, read_lines
from harness.job.files import require_format

# Closing quotes stay with their sentence. A full stop ends one only after a word and before a capital or Chinese.
SENTENCE_END = re.compile(
    r"""(?:[。！？；!?]|(?<=[a-z0-9)]{2})(?<!Mr|Ms|Dr|St)(?<!Mrs)\.(?=["')]*\s+[A-Z"\u4e00-\u9fff]))"""
    r"""(?:\s*[。！？!?”’」』）》]|["')])*"""
)


class Document(NamedTuple):
    place: str
    sentences: list[str] | list[Words]  # those of a .gz are token ids already


def read_documents(path: str, data: Any) -> Iterator[Document]:
    """`data` is that section of the config."""
    for file in corpus_files(path):
        if is_records(file):
            for number, sentences in enumerate(read_records(file), 1):
                yield Document(f"{file} record {number}", sentences)
            continue
        for filled, lines in itertools.groupby(read_lines(file, data.encoding), key=lambda line: bool(line[1].strip())):
            if filled:
                yield from _documents(file, list(lines), data.split_sentences)


def corpus_files(path: str) -> list[Path]:
    given = Path(path)
    if not given.is_dir():
        require_format(path, (".gz",), "plain text with one sentence a line")
        return [given]
    visible = [file for file in sorted(given.iterdir()) if file.name[0] != "." and file.name != "vocab.txt"]
    # Text that lies beside records is what they were made from.
    files = list(filter(is_records, visible)) or [file for file in visible if file.suffix.lower() == ".txt"]
    if not files:
        raise InputError(f"{path} holds no .txt or .gz file.")
    return files


def is_records(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def vocabulary_file(data: Any) -> str | None:
    """For an untrained model. The ids in records mean nothing without the vocabulary that made them."""
    records = [file for path in (data.train, data.eval) if path for file in corpus_files(path) if is_records(file)]
    if data.vocab or not records:
        return data.vocab
    beside = records[0].with_name("vocab.txt")
    if not beside.is_file():
        raise InputError(
            f"{records[0]} holds token ids. Set data.vocab to the vocab.txt that it was made with, "
            "or model.path to the model that has that vocabulary."
        )
    return str(beside)


def split_sentences(paragraph: str) -> list[str]:
    ends = [0, *(match.end() for match in SENTENCE_END.finditer(paragraph)), len(paragraph)]
    return [sentence for start, end in zip(ends, ends[1:]) if (sentence := paragraph[start:end].strip())]


def _documents(file: Path, lines: list[tuple[int, str]], split: bool) -> Iterator[Document]:
    """A line of several sentences is a paragraph, and a document of its own: the next may be about anything."""
    parts = [(number, split_sentences(line) if split else [line.strip()]) for number, line in lines]
    for is_paragraph, group in itertools.groupby(parts, key=lambda part: len(part[1]) > 1):
        run = list(group)
        for whole in [[part] for part in run] if is_paragraph else [run]:
            yield Document(f"{file} line {whole[0][0]}", [sentence for _, found in whole for sentence in found])
