"""A signature that knows a failure again on another machine, where its paths and figures differ."""

import re
from pathlib import PurePath

from harness.controller.matrix.signatures import Signature
from harness.protocol import places, secrets
from harness.protocol.results import Failure

_VARYING = re.compile(
    rf"(?P<other>\S*(?:/\S|{re.escape(secrets.MASK)})\S*|0x[\da-f]+)|(?<![A-Za-z_\d])-?\d+(?:[.,]\d+)*(?:e[+-]?\d+)?"
)
_FRAME = re.compile(r"(.+?):\d+ in ([^:]+)")
_MOST_WORDS = 24


def of(failure: Failure) -> Signature:
    """A hang's or a crash's message is ours, and says nothing of its cause."""
    message = _pattern(failure.message) if failure.kind in ("exception", "guard") else None
    frames = () if failure.kind == "guard" else _frames(failure.frames)
    phase = failure.phase if failure.kind == "crash" and not frames else None
    if not (message or frames or phase):
        message = _pattern(failure.message) or "^$"
    return Signature(failure.kind, failure.type, message, frames, phase)


def _pattern(message: str) -> str | None:
    """Of its first sentence."""
    line = next(iter(message.strip().splitlines()), "")
    text = " ".join(re.split(r"(?<=[a-z)\]])\. ", line)[0].split(" ")[:_MOST_WORDS])
    pattern, end = "", 0
    for found in _VARYING.finditer(text):
        pattern += _escaped(text[end : found.start()]) + (r"\S+" if found["other"] else r"[\d.,e+-]+")
        end = found.end()
    return pattern + _escaped(text[end:]) or None


def _frames(frames: tuple[str, ...]) -> tuple[str, ...]:
    """The innermost of the user's own, with no line, since a fix moves those."""
    parsed = [found for frame in frames if (found := _FRAME.match(frame))]
    own = [each for each in parsed if not places.is_library(each[1])]
    return tuple(rf"{_escaped(PurePath(each[1]).name)}:\d+ in {_escaped(each[2])}" for each in own[-1:])


def _escaped(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")
