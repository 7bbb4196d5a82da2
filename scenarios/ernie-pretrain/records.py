"""Reads the .gz files of ERNIE's make_pretrain_data.py: length-prefixed `SequenceExample`s, one for each document.

Four nested lists are too little to need protobuf, which the controller does not have.
"""

from __future__ import annotations

import gzip
import itertools
import zlib
from pathlib import Path
from typing import Iterator, List

from harness.job import InputError

Words = List[List[int]]  # a sentence: the token ids of each word

LENGTH_DELIMITED = 2
LONGEST_RECORD = 20_000_000  # bytes. The first four of a text, read as a length, come to more


def read_records(path: Path) -> Iterator[list[Words]]:
    number = 1
    try:
        with gzip.open(path) as file:
            while prefix := file.read(4):
                size = int.from_bytes(prefix, "little")
                if size > LONGEST_RECORD:
                    raise ValueError(f"its length is wrong, or it has more than {LONGEST_RECORD:,} bytes")
                if len(record := file.read(size)) != size or len(prefix) < 4:
                    raise ValueError("its length is wrong")
                yield _document(record)
                number += 1
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise InputError(
            f"{path} record {number} is not one of make_pretrain_data.py: {error}. "
            "Make the file again or, if it is compressed text, unpack it."
        ) from None


def _document(record: bytes) -> list[Words]:
    lists = {}
    for entry in _fields(b"".join(_fields(record, 2)), 1):
        features = _fields(b"".join(_fields(entry, 2)), 1)
        lists[b"".join(_fields(entry, 1))] = [_numbers(feature) for feature in features]
    if not {b"txt", b"segs"} <= lists.keys():
        raise ValueError('it lacks "txt" or "segs"')
    if list(map(len, lists[b"txt"])) != list(map(len, lists[b"segs"])):
        raise ValueError('"txt" and "segs" differ in length')
    return [_words(ids, marks) for ids, marks in zip(lists[b"txt"], lists[b"segs"]) if ids]


def _words(ids: list[int], marks: list[int]) -> Words:
    """Neighbours with the same mark are one word."""
    runs = itertools.groupby(zip(marks, ids), key=lambda pair: pair[0])
    return [[token for _, token in run] for _, run in runs]


def _numbers(feature: bytes) -> list[int]:
    packed = iter(b"".join(_fields(b"".join(_fields(feature, 3)), 1)))
    return list(_varints(packed))


def _fields(message: bytes, wanted: int) -> list[bytes]:
    """Each value of the field with that number."""
    found = []
    stream = iter(message)
    numbers = _varints(stream)
    for key in numbers:
        size = next(numbers, -1)
        value = bytes(itertools.islice(stream, min(max(size, 0), len(message))))
        if key & 7 != LENGTH_DELIMITED or len(value) != size:
            raise ValueError("it is no SequenceExample")
        if key >> 3 == wanted:
            found.append(value)
    return found


def _varints(stream: Iterator[int]) -> Iterator[int]:
    value = shift = 0
    for byte in stream:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0
    if shift:
        raise ValueError("a number in it is cut short")
