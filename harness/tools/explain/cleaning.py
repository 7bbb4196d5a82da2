"""Undoes what terminals, launchers, CI systems and issue trackers do to a log."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator

_LONGEST_LINE, _OVERLAP = 2000, 300  # a pattern's `.*` is quadratic in the length of a line
_NARROWEST_WRAP = 40

_TERMINAL_CODES = re.compile(
    r"[\x1b\u241b\ufffd]\[[\d;?]*[A-Za-z]|\x1b][^\x07\x1b\n]*(?:\x07|\x1b\\)|\[[\d;]+m(?!\w*])"
)
_PROGRESS_BAR = re.compile(r"\d{1,3}%\|[^|\n]{0,300}\|[^[\n]{0,40}\[[^]\n]{0,200}]")
_PLAIN = str.maketrans(
    {"\\": "/", "“": '"', "”": '"', "‘": "'", "’": "'", "：": ":", "\ufeff": "", "\u200b": ""}
    | {chr(code): " " for code in range(32) if chr(code) not in "\r\n"}
)
_PREFIX = re.compile(
    r"""(?:
        [> ]                                                         # Markdown's quotes, and indentation
      | \[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-][\d:]+)?]? # CI's timestamps
      | \[\d\d:\d\d:\d\d[.,\d]*]
      | (?P<writer>
            \[[\w ,.:-]{0,30}\d](?:<std(?:out|err)>)?:               # [rank0]:, [default0]:, mpirun's [1,0]<stderr>:
          | \(\w+\ pid=\d+[^)]{0,40}\)                               # Ray
          | (?=[a-z.-]{0,40}\d)[a-z\d][a-z\d.-]{0,60}:(?=\ |$)       # srun's "0:", and pdsh's "node1:"
        )
    )""",
    re.X,
)
_NEW_RECORD = re.compile(r'File "|Traceback |guard \w+ (?:at|in) |[\[{]|[\w.]*(?:Error|Exception|Warning|Tripped)\b')


def clean_lines(text: str) -> list[str]:
    """The lines as the program printed them, but for spacing. Those of each rank stand together."""
    text = _PROGRESS_BAR.sub("\n", _TERMINAL_CODES.sub("", text))
    text = html.unescape(re.sub(r"\\(?=[\[\]<>*])", "", text)).translate(_PLAIN)
    by_writer: dict[str, list[str]] = defaultdict(list)
    writer = ""
    for raw in text.splitlines():
        named, line = _split_prefix(raw)
        writer = named or writer  # the rest of a wrapped line has no prefix
        if line := " ".join(line.strip("│┃ ").split()):
            by_writer[writer].extend(_pieces(line))
    return [line for lines in by_writer.values() for line in lines if not line.startswith("```")]


def unwrapped(lines: list[str], joint: str) -> list[str]:
    """Joins each line to the one before, where it may be its rest. An editor breaks at a space, a terminal anywhere."""
    joined: list[str] = []
    for before, line in zip(["", *lines], lines, strict=False):
        did_not_fit = len(before) + 1 + len(line.partition(" ")[0]) >= _NARROWEST_WRAP
        if joined and did_not_fit and len(joined[-1]) < _LONGEST_LINE and not _NEW_RECORD.match(line):
            joined[-1] += joint + line
        else:
            joined.append(line)
    return joined


def _split_prefix(line: str) -> tuple[str, str]:
    writer, start = "", 0
    while found := _PREFIX.match(line, start):
        writer, start = writer + (found["writer"] or ""), found.end()
    return writer, line[start:]


def _pieces(line: str) -> Iterator[str]:
    for start in range(0, max(len(line) - _OVERLAP, 1), _LONGEST_LINE - _OVERLAP):
        yield line[start : start + _LONGEST_LINE]
