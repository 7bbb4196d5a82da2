"""How ranks tell each other what they saw: through files, since a collective would change when the job's ranks meet."""

from __future__ import annotations

import pickle
import time
from pathlib import Path
from typing import Any

_LENGTH_BYTES = 8
_FURTHEST_AHEAD = 5000  # items that wait for a rank which may never come
_FIRST_PAUSE, _LONGEST_PAUSE = 2e-4, 2e-2


class Exchange:
    """Each rank posts a series of items. A round is the next item of every rank."""

    def __init__(self, folder: Path, rank: int, ranks: int) -> None:
        self.ranks, self._rank = ranks, rank
        self._files = [folder / str(each) for each in range(ranks)]
        self._positions = [0] * ranks
        self._unread: list[list[Any]] = [[] for _ in range(ranks)]
        if ranks > 1:
            folder.mkdir(parents=True, exist_ok=True)

    def post(self, items: list[Any]) -> None:
        self._unread[self._rank] += items
        if len(self._unread[self._rank]) > _FURTHEST_AHEAD:
            raise RuntimeError(f"Another rank is over {_FURTHEST_AHEAD} steps behind this one.")
        if self.ranks > 1:
            data = pickle.dumps(items)
            with self._files[self._rank].open("ab") as file:
                file.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)

    def next_round(self, wait: bool) -> list[Any] | None:
        """None if this rank has had all its rounds or, without `wait`, if another is not there yet."""
        pause = _FIRST_PAUSE
        while self._unread[self._rank]:
            if all(self._unread[rank] or self._read(rank) for rank in range(self.ranks)):
                return [items.pop(0) for items in self._unread]
            if not wait:
                break
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def gather(self, item: Any) -> list[Any]:
        """Every rank's. It also serves as a barrier."""
        self.post([item])
        return self.next_round(wait=True) or []

    def _read(self, rank: int) -> bool:
        if not self._files[rank].exists():
            return False
        with self._files[rank].open("rb") as file:
            file.seek(self._positions[rank])
            head = file.read(_LENGTH_BYTES)
            length = int.from_bytes(head, "little")
            data = file.read(length)
        if len(head) < _LENGTH_BYTES or len(data) < length:
            return False
        self._positions[rank] += _LENGTH_BYTES + length
        self._unread[rank] += pickle.loads(data)
        return True
