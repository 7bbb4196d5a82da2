"""What a log or a failure says: its statements, and the frames of its tracebacks."""

import bisect
import functools
import itertools
import re
from dataclasses import dataclass

from harness.protocol.results import Failure
from harness.tools.explain.cleaning import clean_lines, unwrapped

_LINES_BELOW_A_FRAME = 12  # rich and IPython print several lines of source
_NEAR, _MOST_PASSAGES = 500, 50


def _breakable(words: str) -> str:
    """A pattern for words that a terminal may have wrapped anywhere."""
    return "\n?".join(r"\s?" if character == " " else re.escape(character) for character in words)


_FILE, _LINE, _IN, _PY = map(_breakable, ('File "', '", line ', " in", ".py:"))
_NUMBER, _FUNCTION = r"(?P<line>\d[\d\n]*)", r"(?!File )(?:\w+\.)*(?P<function>[\w<>]*)"
_BARE_PATH = r"(?<![\w/.-])(?:[\w.-]*/[\w/.-]*\n){0,3}[\w/.-]*"
_FRAMES = (
    # Python and faulthandler. Markdown swallows "<module>", so the function may be missing.
    re.compile(rf'{_FILE}(?P<file>[^"]{{1,400}}){_LINE}{_NUMBER},?{_IN}\s?(?:{_FUNCTION})?'),
    # rich, IPython, pytest and results.json
    re.compile(rf"(?P<file>{_BARE_PATH}{_PY})\n?{_NUMBER}[,:]?{_IN}\s{_FUNCTION}"),
    # py-spy
    re.compile(r"^(?P<function>[\w<>]+) \((?P<file>\S+\.py):(?P<line>\d+)\)$", re.M),
)
_MARKED_SOURCE = re.compile(r"(?:❱|-+>) ?\d+[ │]*(.*)")
_HEAD = re.compile(
    r"\b(?:guard (?P<guard>\w+)|(?P<raised>[A-Z]\w{0,60}(?:Error|Exception)|Exception|GuardTripped))"
    r"(?: at step \d+| in phase \w+)?: ?"
)


@dataclass(frozen=True)
class Statement:
    """A line, such as "ValueError: no such thing"."""

    text: str
    message: str  # without the name of the exception or the guard
    raised: str | None = None
    guard: str | None = None
    traced: bool = False  # it ends a traceback


@dataclass(frozen=True)
class Evidence:
    statements: tuple[Statement, ...]
    frames: tuple[str, ...]  # each "FILE:LINE in FUNCTION: SOURCE", as a signature expects them
    facts: str = ""  # what was observed of a cell, which its log would have shown

    @functools.cached_property
    def text(self) -> str:
        return "\n".join(statement.text for statement in self.statements)

    @functools.cached_property
    def lacks_its_error(self) -> bool:
        is_traceback = self.frames or re.search(r"Traceback|^-*> ?\d+ ", self.text, re.M)
        return bool(is_traceback) and not any(statement.raised for statement in self.statements)

    def line_with(self, pattern: str) -> str | None:
        return self._line_of(words) if (words := re.search(pattern, self.text, re.M)) else None

    def passage_with(self, first: str, *others: str) -> str | None:
        """The line with `first`, if the others stand near it. In prose, letter case means nothing."""
        for words in itertools.islice(re.finditer(first, self.text, re.I), _MOST_PASSAGES):
            passage = self.text[max(words.start() - _NEAR, 0) : words.end() + _NEAR]
            if all(re.search(pattern, passage, re.I) for pattern in others):
                return self._line_of(words)
        return None

    def shows(self, pattern: str) -> bool:
        return bool(re.search(pattern, "\n".join([*self.frames, self.text, self.facts]).strip(), re.M))

    def _line_of(self, words: re.Match[str]) -> str:
        return self.text[self.text.rfind("\n", 0, words.end() - 1) + 1 :].partition("\n")[0]


def readings(text: str) -> list[Evidence]:
    """The text with its lines as they stand, then twice with lines joined that may have been wrapped."""
    lines = clean_lines(text)
    plain, *joined = (_evidence(each) for each in (lines, unwrapped(lines, " "), unwrapped(lines, "")))
    return [plain, *(each for each in joined if each.frames or not plain.frames)]  # a wrong joint ruins frames


def of_failure(failure: Failure, facts: str = "") -> Evidence:
    guard, raised = (failure.type, "GuardTripped") if failure.kind == "guard" else (None, failure.type)
    message = " ".join(failure.message.split())
    text = f"{failure.type} in phase {failure.phase}: {message}"
    traced = failure.kind == "exception" and bool(failure.frames)
    then = [_statement(failure.then, traced=False)] if failure.then else []
    return Evidence((Statement(text, message, raised, guard, traced), *then), failure.frames, facts)


def _evidence(lines: list[str]) -> Evidence:
    frames = _frames(lines)
    below = {number + distance for number, _ in frames for distance in range(_LINES_BELOW_A_FRAME + 1)}
    statements = (_statement(line, number in below) for number, line in enumerate(lines))
    return Evidence(tuple(dict.fromkeys(statements)), tuple(dict.fromkeys(frame for _, frame in frames)))


def _statement(line: str, traced: bool) -> Statement:
    head = _HEAD.search(line)
    if head is None:
        return Statement(line, line, traced=traced)
    return Statement(line, line[head.end() :], head["raised"] or "GuardTripped", head["guard"], traced)


def _frames(lines: list[str]) -> list[tuple[int, str]]:
    """Each frame, with the number of the line on which it ends."""
    text = "\n".join(lines)
    ends = list(itertools.accumulate(len(line) + 1 for line in lines))
    found = [match for pattern in _FRAMES for match in pattern.finditer(text)]
    starts = {bisect.bisect(ends, match.start()) for match in found}
    frames = []
    for match in found:
        last = bisect.bisect(ends, match.end() - 1)
        numbers = range(last + 1, min(last + 1 + _LINES_BELOW_A_FRAME, len(lines)))
        source = _source([lines[number] for number in itertools.takewhile(lambda each: each not in starts, numbers)])
        frame = f"{match['file'].rstrip(':')}:{match['line']} in {match['function'] or '<module>'}: {source}"
        frames.append((last, frame.replace("\n", "").rstrip(": ")))
    return frames


def _source(below: list[str]) -> str:
    marked = next(filter(None, map(_MARKED_SOURCE.match, below)), None)
    if marked:
        return marked[1]
    return below[0] if below and not _HEAD.search(below[0]) else ""
