"""`sentence<TAB>label` files, and tables with a header. It needs no Paddle, so the controller reads them first."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any, Iterator, List, NamedTuple, Tuple

from harness.job import InputError, read_lines, suggest
from harness.job.files import LONGEST_LINE, require_format

# The likeliest first.
TEXT_NAMES = ("text", "sentence", "text_a", "content", "review", "query", "文本", "句子", "内容")
LABEL_NAMES = ("label", "labels", "category", "class", "intent", "target", "标签", "类别", "分类")
DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon"}
LINES_SEARCHED_FOR_HEADER = 10
# Quoted whole, as by a spreadsheet, or plain. A quoted cell may hold tabs or line ends, but not both: that would be
# one row that opens a quotation and a later one that closes it.
TAB_CELL = re.compile(r'(?:"([^"\n]*(?:""[^"\n]*)*|[^"\t]*(?:""[^"\t]*)*)"|([^\t\n]*))(\t|\n)')
FORMULA = re.compile(r"=|(?![+-][\d.]+$)[-+@].")  # but -1 is a label, and harmless

Record = Tuple[int, List[str]]


class Row(NamedTuple):
    place: str
    text: str
    label: str | None


def read_rows(path: str, data: Any, labelled: bool = True) -> list[Row]:
    """`data` is that section of the config. Unless `labelled`, the labels may be missing."""
    require_format(path, (".csv", ".tsv"), "sentence<TAB>label lines, TSV and CSV")
    lines = [line for _, line in read_lines(path, data.encoding)]
    (header_line, names), delimiter = _find_header(path, lines, data, labelled)
    # A header may come again, in files that were joined end to end.
    records = [record for record in _records(path, lines, delimiter, after=header_line) if record[1] != names]
    if not records:
        raise InputError(f"{path} holds no rows. Write one sentence<TAB>label a line.")
    if names:
        text = _column(path, names, "text", data.text_column, TEXT_NAMES, required=True)
        label = _column(path, names, "label", data.label_column, LABEL_NAMES, required=labelled)
    else:
        text, label = _positions(path, records[0], data, labelled)
    if text == label:
        raise InputError(f"{path}: text and label are one column. Check data.text_column and data.label_column.")

    width = len(names) or max(len(records[0][1]), 2)
    rows = []
    for number, cells in records:
        place, separator = f"{path} line {number}", DELIMITERS[delimiter]
        if len(cells) > width:
            raise InputError(f"{place} has {len(cells)} columns, not {width}. Quote a text that holds a {separator}.")
        cell: dict[int | None, str] = dict(enumerate(cells))
        if not cell.get(text) or (labelled and not cell.get(label)):
            raise InputError(
                f"{place} has no {'label' if cell.get(text) else 'text'}. "
                f"Write each row whole on one line, with a {separator} between its columns, or remove it."
            )
        rows.append(Row(place, cell[text], composed(cell.get(label, "")) or None))
    return rows


def composed(label: str) -> str:
    """macOS may write é as e and an accent. It is one label either way."""
    return unicodedata.normalize("NFC", label)


def read_column(path: str, encoding: str) -> list[Record]:
    """The rows of a list with no header, such as a spreadsheet's one column."""
    require_format(path, (".csv", ".tsv"), "one label a line, or a JSON list")
    lines = [line for _, line in read_lines(path, encoding)]
    marks = DELIMITERS if Path(path).suffix.lower() == ".csv" else ["\t"]
    return list(_records(path, lines, max(marks, key=lambda mark: sum(mark in line for line in lines)), after=0))


def write_table(path: Path, rows: list[list[str]]) -> None:
    """TSV with one line for each row. An apostrophe keeps a spreadsheet from running a text as a formula."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t", lineterminator="\n")
        for row in rows:
            cells = (" ".join(cell.replace("\t", " ").splitlines()) for cell in row)
            table.writerow(f"'{cell}" if FORMULA.match(cell) else cell for cell in cells)


def _find_header(path: str, lines: list[str], data: Any, labelled: bool) -> tuple[Record, str]:
    """The header, which is empty if there is none, and the delimiter. A spreadsheet may put a title above it."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(" " + "".join(DELIMITERS)))
    start = list(itertools.islice(filled, LINES_SEARCHED_FOR_HEADER))
    named = [name for name in (data.text_column, data.label_column) if isinstance(name, str)]
    telling = {_folded(name) for name in (*named, *TEXT_NAMES)}
    for number, line in start if data.header is not False else ():
        delimiter = max(DELIMITERS, key=line.count)
        names = _names(line, delimiter)
        folded = set(map(_folded, names))
        # Further down, one such word alone is a row's own label, as in "The new Mazda<TAB>review".
        if folded & telling and (number == start[0][0] or len(folded & {*telling, *LABEL_NAMES}) > 1):
            return (number, names), delimiter
    delimiter = "\t"
    # A line with no tab may be one whole sentence, unless it must have a label.
    if Path(path).suffix.lower() == ".csv" or (labelled and not any("\t" in line for _, line in start)):
        delimiter = max(DELIMITERS, key=lambda each: sum(each in line for _, line in start))
    if data.header and start:
        return (start[0][0], _names(start[0][1], delimiter)), delimiter
    return (0, []), delimiter


def _names(line: str, delimiter: str) -> list[str]:
    return _cells([name.strip().strip('"') for name in line.split(delimiter)])


def _records(path: str, lines: list[str], delimiter: str, after: int) -> Iterator[Record]:
    """Each row that is not empty, with the line that it starts on."""
    if delimiter == "\t":
        yield from _tab_separated(path, lines[after:], after + 1)
        return
    csv.field_size_limit(LONGEST_LINE)
    reader = csv.reader(
        (f"{line}\n" for line in lines[after:]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = after + 1
    try:
        for cells in filter(None, map(_cells, reader)):
            yield after + reader.line_num - sum(cell.count("\n") for cell in cells), cells
            number = after + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f'{path} line {number}: {error}. Close the quotes, and write a " in a text as "".') from None


def _tab_separated(path: str, lines: list[str], first: int) -> Iterator[Record]:
    """Not with `csv`, to which a sentence that opens with a quotation mark would swallow the lines that follow."""
    has_columns = any("\t" in line for line in lines)
    number, cells = first, []
    for text in ["\n".join(lines)] if has_columns else lines:
        for quoted, plain, end in (found.groups("") for found in TAB_CELL.finditer(f"{text}\n")):
            if len(quoted) > LONGEST_LINE:
                raise InputError(f"{path} line {number} has a cell of more than {LONGEST_LINE:,} characters. Split it.")
            cells.append(quoted.replace('""', '"') or plain)
            if end == "\n":
                if filled := _cells(cells):
                    yield number, filled
                number, cells = number + 1 + "".join(cells).count("\n"), []


def _cells(cells: list[str]) -> list[str]:
    """Without the spaces around them, or the empty ones at the end."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def _column(path: str, names: list[str], what: str, given: Any, usual: tuple[str, ...], required: bool) -> int | None:
    if isinstance(given, int):
        if given <= len(names):
            return given - 1
    else:
        folded = [_folded(name) for name in names]
        for wanted in map(_folded, [given] if given else usual):
            if folded.count(wanted) > 1:
                raise InputError(f'{path} has several columns "{wanted}". Give data.{what}_column as a number from 1.')
            if wanted in folded:
                return folded.index(wanted)
    if not required:
        return None
    problem = f'no column "{given}".{suggest(str(given), names)}' if given else f"no obvious {what} column."
    remedy = f"Set data.{what}_column to one of: {', '.join(names)}. If that is no header, set data.header=false."
    raise InputError(f"{path} has {problem} {remedy}")


def _positions(path: str, first: Record, data: Any, labelled: bool) -> tuple[int, int]:
    number, cells = first
    for what, given in (("text", data.text_column), ("label", data.label_column)):
        if isinstance(given, str) and labelled:
            _column(path, cells, what, given, (), required=True)
    text, label = (given if isinstance(given, int) else None for given in (data.text_column, data.label_column))
    if len(cells) > 2 and not (text and label):
        raise InputError(
            f"{path} line {number} has {len(cells)} columns ({', '.join(cell[:20] for cell in cells)}). "
            "Set data.text_column and data.label_column, by name or as numbers from 1."
        )
    if len(cells) == 1 and not labelled:
        return 0, 1
    text = text or (2 if label == 1 else 1)
    return text - 1, (label or (1 if text == 2 else 2)) - 1


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
