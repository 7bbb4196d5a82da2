"""The rows to train on, to evaluate on and to predict, and their labels."""

from __future__ import annotations

import collections
import json
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from tables import LABEL_NAMES, Row, read_rows

from harness.job import InputError, read_lines, suggest


class Splits(NamedTuple):
    labels: list[str]
    rows: dict[str, list[Row]]  # train, eval and test; the last two may be empty


def read_splits(data: Any) -> Splits:
    if not data.train:
        raise InputError("data.train is not set. Name a file of sentence<TAB>label lines, or a table with a header.")
    train = read_rows(data.train, data)
    dev = read_rows(data.eval, data) if data.eval else []
    test = read_rows(data.test, data, labelled=False) if data.test else []

    labels = read_labels(data.labels, data.encoding) if data.labels else _labels_in(data.train, train)
    known = set(labels)
    for row in (*train, *dev, *test):
        if row.label is not None and row.label not in known:
            source = Path(data.labels or data.train).name
            raise InputError(
                f'{row.place}: label "{row.label}" is not in {source} ({len(labels)} labels).'
                f"{suggest(row.label, labels)} Add it, or fix the row."
            )
    if len({row.label for row in train}) < 2:
        raise InputError(f'Every row of {data.train} has the label "{train[0].label}". A classifier needs two or more.')
    if not data.eval:
        train, dev = hold_out(train, data.holdout)
    return Splits(labels, {"train": train, "eval": dev, "test": test})


def read_labels(path: str, encoding: str) -> list[str]:
    lines = [line for _, line in read_lines(path, encoding)]
    if Path(path).suffix.lower() == ".json":
        try:
            lines = json.loads("\n".join(lines))
        except ValueError as error:
            raise InputError(f'{path}: broken JSON ({error}). Write a list such as ["good", "bad"].') from None
        if not isinstance(lines, list):
            raise InputError(f'{path} holds no list. Write one such as ["good", "bad"].')
    labels = [label for label in (str(line).strip() for line in lines) if label]
    for label, count in collections.Counter(labels).items():
        if count > 1:
            raise InputError(f'{path} lists "{label}" {count} times. Keep one.')
    return labels


def hold_out(rows: list[Row], share: float) -> tuple[list[Row], list[Row]]:
    """That share of each label's rows, and the same whatever the seed, so that runs can be compared."""
    seen: collections.Counter[str | None] = collections.Counter()
    kept: list[Row] = []
    held: list[Row] = []
    for row in rows:
        seen[row.label] += 1
        count = seen[row.label]
        (held if int(count * share + 1e-9) > int((count - 1) * share + 1e-9) else kept).append(row)
    return kept, held


def _labels_in(path: str, rows: list[Row]) -> list[str]:
    """With no list to check them against, a header, a slip of the shift key or a wrong column would become a class."""
    counts = collections.Counter(str(row.label) for row in rows)
    if len(rows) >= 10 and len(counts) > 0.9 * len(rows):
        raise InputError(
            f'{path} has {len(counts)} different labels in {len(rows)} rows, such as "{str(rows[0].label)[:30]}". '
            "Is that the text? Set data.text_column and data.label_column, by name or as numbers from 1."
        )
    first, lone = rows[0], [label for label, count in counts.items() if count == 1]
    if first.label in lone and (first.label.lower() in LABEL_NAMES or (len(lone) == 1 and len(rows) >= 10)):
        raise InputError(
            f'{first.place}: no other row has the label "{first.label}". If this is a header, set data.text_column '
            "and data.label_column to its names. If not, list the labels in data.labels."
        )
    spellings: dict[str, str] = {}
    for row in rows:
        label = str(row.label)
        if (
            other := spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip(".。"), label)
        ) != label:
            raise InputError(
                f'{row.place}: label "{label}" is spelled "{other}" in an earlier row. '
                "Choose one, or list both in data.labels."
            )
    # Numbers in their own order, so that label 10 is class 10.
    return sorted(counts, key=int if all(label.isdecimal() for label in counts) else str)
