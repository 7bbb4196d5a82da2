"""Finds the secrets of a text, of JSON's values or of a stream, and masks them."""

from __future__ import annotations

import codecs
import functools
import re
from typing import Any, Callable, Iterable

from harness.protocol.secrets import forms, known, settings
from harness.protocol.secrets.found import Found

MASK = "***"
_WORDS_ALONE = re.sub(rb"[^\w.+/=~%\\\[;-]", b" ", bytes(range(256)))
_AFTER_A_KEY = re.compile(r'(?<=\w":)|(?<=\w": )')
_NO_WORD = re.compile(r"(?=.{8}).*\d")
_SHORT = 1000
_HELD = 20_000  # characters: more than a private key has
_NAME_AND_SIGN = 400


def find(text: str) -> list[Found]:
    """In order. They may overlap."""
    return _find(text, known.values())


def _find(text: str, values: frozenset[str]) -> list[Found]:
    narrow = text.encode("ascii", "replace")
    words = set(narrow.translate(_WORDS_ALONE).split())
    return sorted([*forms.find(text, words), *settings.find(text, narrow.lower(), words), *known.find(text, values)])


def find_in_data(text: str) -> list[Found]:
    """There a `token` may be a word of a sentence, and a vocabulary has the word `password` with its number."""

    def counts(each: Found) -> bool:
        is_number = each.kind == "bare" and _AFTER_A_KEY.match(text, each.start)
        is_no_word = _NO_WORD.match(text[each.start : each.end])
        return each.kind != "word" and not is_number and bool(each.is_sure or is_no_word)

    return list(filter(counts, find(text)))


def replaced(text: str, found: Iterable[Found], substitute: Callable[[str], str]) -> str:
    return _joined(text, found, lambda start, end: substitute(text[start:end]))


def masked(text: str, found: Iterable[Found], mask: str = MASK) -> str:
    """JSON stays JSON where the secret was a number."""
    return _joined(text, found, lambda start, _: f'"{mask}"' if _AFTER_A_KEY.match(text, start) else mask)


def hidden(text: str, is_ours: bool = False) -> str:
    """In text that the harness has put together, known words stay: a password `single` must not take an engine's name
    away. What the job gave to that text was hidden as it came.
    """
    return (_hidden_again if len(text) <= _SHORT else _hidden)(text, is_ours, known.values())


def _hidden(text: str, is_ours: bool, values: frozenset[str]) -> str:
    found = [each for each in _find(text, values) if not (is_ours and each.kind == "word")]
    return masked(text, found) if found else text


_hidden_again = functools.lru_cache(maxsize=4096)(_hidden)  # events and reports say the same few things over and over


def hidden_in(value: Any) -> Any:
    """JSON's values as the harness has put them together. Their shape and their numbers stay."""
    values = known.values()

    def walk(item: Any) -> Any:
        if isinstance(item, str):
            return (_hidden_again if len(item) <= _SHORT else _hidden)(item, True, values)
        if isinstance(item, dict):
            return {walk(key): walk(each) for key, each in item.items()}
        return list(map(walk, item)) if isinstance(item, (list, tuple)) else item

    return walk(value)


class Stream:
    """Bytes that come in pieces, between which a secret may be cut. What is no UTF-8 goes through as it is."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""

    def feed(self, piece: bytes) -> bytes:
        """Holds back an unfinished line or key."""
        text = known.without_notices(self._held + self._decoder.decode(piece))
        whole = max(text.rfind("\n"), text.rfind("\r")) + 1
        if (key := forms.open_key(text[:whole])) is not None:
            whole = key
        if len(text) - whole <= 2 * _HELD:
            found = find(text[:whole])
        else:
            whole, found = len(text) - _HELD, []
            for each in find(text):  # no secret is cut in two, or parted from its name
                if each.start < whole + _NAME_AND_SIGN:
                    whole = max(whole, each.end)
                    found.append(each)
        self._held = text[whole:]
        return masked(text[:whole], found).encode("utf-8", "surrogateescape")

    def rest(self) -> bytes:
        text, self._held = self._held + self._decoder.decode(b"", final=True), ""
        return hidden(text).encode("utf-8", "surrogateescape")


def _joined(text: str, found: Iterable[Found], substitute: Callable[[int, int], str]) -> str:
    """Secrets that overlap count as one."""
    spans: list[list[int]] = []
    for each in sorted(found):
        if spans and each.start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], each.end)
        else:
            spans.append([each.start, each.end])
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], substitute(start, end)]
        position = end
    return "".join([*pieces, text[position:]])
