"""Frames, outermost first, from the text that Python prints."""

import re

_TRACEBACK_FRAME = re.compile(r'File "(.+?)", line (\d+), in (.+)(?:\n +(?!File ")(\S.*))?')
_DUMPED_FRAME = re.compile(r'File "(.+?)", line (\d+) in (.+)')


def from_traceback(text: str) -> tuple[str, ...]:
    """Read from text, not from the traceback object, since DataParallel and process pools pass theirs on as text."""
    return tuple(
        f"{file}:{line} in {function}: {source}".rstrip(": ")
        for file, line, function, source in _TRACEBACK_FRAME.findall(text)
    )


def from_dump(text: str) -> tuple[str, ...]:
    """faulthandler prints the main thread last, and the innermost frame first."""
    return tuple(f"{file}:{line} in {function}" for file, line, function in reversed(_DUMPED_FRAME.findall(text)))


def file_and_line(frame: str) -> tuple[str, int]:
    found = re.match(r"(.+?):(\d+) in ", frame)
    assert found
    return found[1], int(found[2])
