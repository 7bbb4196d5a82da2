"""Match a pasted log or bug report to the known cases: the cause, the fixes, and the command that reproduces it."""

import argparse
import codecs
import collections
import contextlib
import io
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from harness.controller.reports import results
from harness.controller.reports.console import out, say
from harness.controller.reports.explanations import known_scenarios, print_matches
from harness.errors import InputError
from harness.protocol import secrets
from harness.protocol.spec import stacks_file
from harness.tools.explain.advice import describe_match
from harness.tools.explain.evidence import readings
from harness.tools.explain.ranking import rank

# Of a long log: blocks from its start, from its end, and around the first and the last errors between.
_BLOCK, _BLOCKS_OF_EACH = 1 << 16, 8
_TROUBLE = ("Traceback", "Error", "GuardTripped", "corrupt", "most recent call")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="a file, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print a list of the matches, best first")


def main(options: argparse.Namespace) -> int:
    text = _excerpt(cast(io.BufferedReader, sys.stdin.buffer)) if options.log == "-" else _read(Path(options.log))
    matches = rank(known_scenarios(), readings(secrets.hidden(text, is_ours=True)))
    if options.json:
        print(json.dumps([describe_match(match) for match in matches], indent=2))
    elif matches:
        print_matches(matches)
    else:
        out.print("No known case matches." if text.strip() else "No known case matches: the log is empty.")
    return 0


def _read(path: Path) -> str:
    return "\n".join(
        [_read_file(path), *(_beside(path.absolute()) if re.fullmatch(r"rank\d+\.log", path.name) else ())]
    )


def _beside(log: Path) -> Iterator[str]:
    """What a cell's log lacks: the stacks of ranks that hung, and a failure that was found only after the run."""
    every_rank = (stacks_file(log.parent, number) for number in itertools.count())
    yield from map(_read_file, itertools.takewhile(Path.is_file, every_rank))
    for folder in (each for each in log.parents[:4] if (each / results.FILE_NAME).is_file()):
        with contextlib.suppress(InputError):  # another program's results.json
            own = (cell for cell in results.read(folder) if folder / cell.dir == log.parent.parent)
            yield from (cell.reason for cell in own if cell.failure and cell.failure.kind == "guard")


def _read_file(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return _excerpt(stream)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name a log file, or - to paste one.") from None


def _excerpt(stream: io.BufferedReader) -> str:
    # PowerShell's > writes UTF-16. Elsewhere no encoding is asked for: error messages are ASCII in all of them.
    wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    file = io.TextIOWrapper(stream, "utf-16" if wide else "utf-8", errors="replace")
    kept: dict[int, str] = {}
    late_trouble: collections.deque[tuple[int, str]] = collections.deque(maxlen=_BLOCKS_OF_EACH)
    end: collections.deque[tuple[int, str]] = collections.deque(maxlen=_BLOCKS_OF_EACH)
    for number, block in enumerate(iter(lambda: file.read(_BLOCK), "")):
        end.append((number, block))
        last_three = list(end)[-3:]
        if number < _BLOCKS_OF_EACH:
            kept[number] = block
        elif any(word in last_three[1][1] for word in _TROUBLE):
            kept.update(last_three) if len(kept) < 2 * _BLOCKS_OF_EACH else late_trouble.extend(last_three)
    kept.update([*late_trouble, *end])
    if kept and len(kept) <= max(kept):
        say("The log is long, so only its start, its end and its first and last errors were searched.")
    return "".join("\n" * (number - 1 not in kept) + kept[number] for number in sorted(kept))
