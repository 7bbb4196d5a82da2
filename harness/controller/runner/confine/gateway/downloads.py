"""Lets the cells of a matrix share one download, also while it is under way. No cell sees another's cache."""

import functools
import itertools
import os
import tempfile
import threading
from collections.abc import Generator, Hashable, Iterator
from typing import IO

import h11

from harness.controller.envs import cache

Answer = Generator[h11.Response | bytes, None, None]  # its head, and then its body


class Downloads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[Hashable, _Download] = {}

    def shared(self, key: Hashable, job: object, fresh: Answer) -> Answer:
        """A job that asks again wants to know what has changed, and gets a fresh answer."""
        with self._lock:
            download = self._known.get(key)
            if download is None or job in download.askers or not download.is_worth_keeping:
                download = self._known[key] = _Download(fresh, self)
            download.askers.add(job)
            download.readers += 1
        try:
            yield from download.read()
        finally:
            with self._lock:
                download.readers -= 1
                if not download.readers and not download.is_whole:
                    download.give_up()

    def put(self, data: bytes) -> tuple[int, int]:
        """Returns its length and its offset."""
        with self._lock:
            offset = self._file.tell()
            self._file.write(data)
            self._file.flush()
        return len(data), offset

    def get(self, piece: tuple[int, int]) -> bytes:
        return os.pread(self._file.fileno(), *piece)

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=cache.root())  # /tmp may be memory


class _Download:
    """Whichever reader is ahead fetches the next piece."""

    def __init__(self, source: Answer, spool: Downloads) -> None:
        self.askers: set[object] = set()
        self.readers, self.is_whole, self.is_worth_keeping = 0, False, True
        self._source, self._spool, self._lock = source, spool, threading.Lock()
        self._pieces: list[h11.Response | tuple[int, int]] = []
        self._is_broken = False

    def read(self) -> Iterator[h11.Response | bytes]:
        for number in itertools.count():
            with self._lock:
                if number == len(self._pieces) and not self._fetch():
                    return
            piece = self._pieces[number]
            yield piece if isinstance(piece, h11.Response) else self._spool.get(piece)

    def give_up(self) -> None:
        self._is_broken, self.is_worth_keeping = True, False
        self._source.close()

    def _fetch(self) -> bool:
        if self._is_broken:
            raise ConnectionError("the download broke off")
        try:
            piece = next(self._source, None)
            if isinstance(piece, h11.Response):
                is_private = b"no-store" in dict(piece.headers).get(b"cache-control", b"")
                self.is_worth_keeping = piece.status_code in (200, 206) and not is_private
            if piece is not None:
                self._pieces.append(self._spool.put(piece) if isinstance(piece, bytes) else piece)
        except BaseException:
            self.give_up()
            raise
        self.is_whole = piece is None
        return not self.is_whole
