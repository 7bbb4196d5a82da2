"""The rows to train on, to evaluate on and to predict, and their labels."""

from __future__ import annotations

import collections
import re
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from tables import LABEL_NAMES, Row, composed, read_column, read_rows

from harness.job import InputError, suggest
from harness.job.files import as_text, read_json


class Splits(NamedTuple):
    labels: list[str]
    rows: dict[str, list[Row]]  # train, eval and test; the last two may be empty


def read_splits(data: Any) -> Splits:
    if not data.train:
        raise InputError("data.train is not set. Name a file of sentence<TAB>label lines, or a table with a header.")
    train = read_rows(data.train, data)
    dev = read_rows(data.eval, data) if data.eval else []
    test = read_rows(data.test, data, labelled=False) if data.test else []

    labels = read_labels(data.labels, data.encoding, train) if data.labels else _labels_in(data.train, train)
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


def read_labels(path: str, encoding: str, rows: list[Row]) -> list[str]:
    if Path(path).suffix.lower() == ".json":
        items = read_json(path, encoding)
        if not isinstance(items, list):
            raise InputError(f'{path} holds no list. Write one such as ["good", "bad"].')
        labels = [_label(f"{path} item {number}", item) for number, item in enumerate(items, 1)]
    else:
        records = read_column(path, encoding)
        for number, cells in records:
            if len(cells) > 1:
                raise InputError(f"{path} line {number} has {len(cells)} columns. Write one label a line.")
        labels = [cells[0] for _, cells in records]
        if labels and labels[0].lower() in LABEL_NAMES and all(row.label != labels[0] for row in rows):
            del labels[0]  # a header
    labels = [composed(label) for label in labels if label]
    if not labels:
        raise InputError(f"{path} holds no label. Write one a line, or leave out data.labels.")
    for label, count in collections.Counter(labels).items():
        if count > 1:
            raise InputError(f'{path} lists "{label}" {count} times. Keep one.')
    return labels


def _label(place: str, item: Any) -> str:
    return str(item) if isinstance(item, (bool, float)) else as_text(place, "the label", item).strip()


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
    texts_repeat = len({row.text for row in rows}) < len(rows)
    if (len(rows) >= 10 or texts_repeat) and len(counts) > 0.9 * len(rows):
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
        # pandas writes 1.0 for 1, once a column has had a gap.
        plain = re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFKC", label).casefold().rstrip(".。"))
        if (other := spellings.setdefault(plain, label)) != label:
            raise InputError(
                f'{row.place}: label "{label}" is spelled "{other}" in an earlier row. '
                "Choose one, or list both in data.labels."
            )
    # Numbers in their own order, so that label 10 is class 10.
    return sorted(counts, key=int if all(label.isdecimal() for label in counts) else str)
