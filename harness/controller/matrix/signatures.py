"""What a documented failure looks like."""

import re
from collections.abc import Iterable

from msgspec import Struct

from harness.protocol.results import Failure, Kind


class Signature(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    type: str | None = None
    message: str | None = None  # a regular expression, searched for
    frames: tuple[str, ...] = ()  # regular expressions, each found in a deeper frame than the one before
    phase: str | None = None
    step: int | None = None

    def __post_init__(self) -> None:
        if not (self.message or self.frames or (self.kind == "crash" and self.phase)):
            raise ValueError("a signature needs a message or frames (a crash: or a phase), or any failure would match")
        check_patterns(filter(None, (self.message, *self.frames)))

    def mismatch(self, failure: Failure) -> str | None:
        """The first way in which `failure` is not this one, or None if it is."""
        for name in ("kind", "type", "phase", "step"):
            expected, found = getattr(self, name), getattr(failure, name)
            if expected is not None and expected != found:
                return f"its {name} is {found}, not {expected}"
        if self.message and not re.search(self.message, failure.message):
            return f'its message does not match "{self.message}"'
        remaining = iter(failure.frames)
        for pattern in self.frames:
            if not any(re.search(pattern, frame) for frame in remaining):
                return f'it has no frame "{pattern}"'
        return None


def check_patterns(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f'"{pattern}" is not a regular expression: {error}') from None
