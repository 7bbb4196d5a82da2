"""Decodes JSON a value at a time. JSON Lines, indented objects one after another, and a list are one grammar here."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Iterator

from harness.errors import InputError

LONGEST_ROW = 100_000_000  # characters
TOO_LONG = f"a JSON row has more than {LONGEST_ROW:,} characters. Split it, or remove it."

_LONGEST_WORD = 20  # of those in which a decoder may find a cut, such as `false` or `\\ud83d\\ude00`
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)


def values(pieces: Iterator[str], path: str | Path) -> Iterator[tuple[str, Any]]:
    """The items of a list, or else the values that follow each other. Each comes with its place, for messages."""
    text = _Text(pieces, path)
    if text.skip("["):
        number = 0
        while not text.skip("]"):
            if number and not text.skip(","):
                raise text.broken("Expecting ',' or ']'")
            number += 1
            line, value = text.value(is_item=True)
            yield f"{path} item {number}" + f" (line {line})" * (line > 1), value
        if text.goes_on():
            raise text.broken("Extra data")
    while text.goes_on():
        line, value = text.value(is_item=False)
        yield f"{path} line {line}", value


def decoded(text: str | bytes, path: str | Path) -> Any:
    """A file's one value."""
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise InputError(f"{path} is empty. Fill it in, or leave it out.") from None
        lines = re.split(r"\r\n?|\n", error.doc[: error.pos])
        raise _broken(f"{path} line {len(lines)}, column {len(lines[-1]) + 1}", error.msg) from None
    except UnicodeError:
        raise
    except (RecursionError, ValueError):
        raise _too_complex(path, 1) from None


class _Text:
    """Holds only what has not been decoded yet."""

    def __init__(self, pieces: Iterator[str], path: str | Path) -> None:
        self._pieces, self._path = pieces, path
        self._text, self._position = "", 0
        self._line, self._column = 1, 1  # of that position

    def goes_on(self) -> bool:
        while True:
            self._move_to(_SPACE.match(self._text, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._position < len(self._text)

    def skip(self, mark: str) -> bool:
        is_there = self.goes_on() and self._text[self._position] == mark
        self._move_to(self._position + is_there)
        return is_there

    def value(self, is_item: bool) -> tuple[int, Any]:
        """With the line that it starts on."""
        self.goes_on()
        line = self._line
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                is_at_limit = len(self._text) - self._position > LONGEST_ROW
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_WORD
                if is_at_limit and is_cut:
                    raise self._too_long() from None
                if not (is_cut and self._read_more()):
                    # A row that lacks its end is at fault, and not the next line, where that shows.
                    self._move_to(error.pos if is_item else max(len(self._text[: error.pos].rstrip()), self._position))
                    start = f", in the row that starts on line {line}" * (self._line > line and not is_item)
                    raise self.broken(error.msg + start) from None
            except (RecursionError, ValueError):
                raise _too_complex(self._path, line) from None
            else:
                if end - self._position > LONGEST_ROW:
                    raise self._too_long()
                self._move_to(end)
                return line, value

    def broken(self, problem: str) -> InputError:
        return _broken(f"{self._path} line {self._line}, column {self._column}", problem)

    def _too_long(self) -> InputError:
        return InputError(f"{self._path} line {self._line}: {TOO_LONG}")

    def _move_to(self, position: int) -> None:
        if lines := self._text.count("\n", self._position, position):
            self._line, self._column = self._line + lines, position - self._text.rindex("\n", 0, position)
        else:
            self._column += position - self._position
        self._position = position

    def _read_more(self) -> bool:
        """As much again as there is, so that a long value is not decoded over and over. Not far past the limit."""
        held = len(self._text) - self._position
        more, wanted = [], min(held, LONGEST_ROW + 1 - held)
        for piece in self._pieces:
            more.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        if more:
            self._text, self._position = "".join([self._text[self._position :], *more]), 0
        return bool(more)


def _broken(place: str, problem: str) -> InputError:
    return InputError(
        f"{place}: broken JSON ({problem}). "
        "Check its quotes, commas and brackets; JSON has no comments, and no comma after a last item."
    )


def _too_complex(path: str | Path, line: int) -> InputError:
    return InputError(
        f"{path}, from line {line}: its JSON is nested too deeply, or has a number too long. Simplify it."
    )
