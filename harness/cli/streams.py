"""All that a command prints passes through the redactor, whoever prints it: argparse and a traceback too."""

import sys
from typing import TextIO, cast

from harness.protocol import secrets


class _Redacted:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(secrets.hidden(text, is_ours=True))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def redact() -> None:
    """A watched job has the descriptors themselves, so its output stays as it is."""
    sys.stdout, sys.stderr = (stream and cast(TextIO, _Redacted(stream)) for stream in (sys.stdout, sys.stderr))
