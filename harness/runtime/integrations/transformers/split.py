"""Divides a one-rank batch over several ranks."""

from __future__ import annotations

from typing import NamedTuple

from harness.errors import Unsupported


class Split(NamedTuple):
    micro_batch_size: int
    accumulation: int


def is_divisible(own: Split, ranks: int) -> bool:
    """Many ranks may be left with single rows, which a model that compares or normalises its rows cannot take."""
    total = own.micro_batch_size * own.accumulation
    return total % ranks == 0 and (ranks <= 2 or total > ranks or own.micro_batch_size == 1)


def divide(own: Split, ranks: int, micro_batch_size: int | None = None, vary: str | None = None) -> Split:
    """Each rank's share of `own`. It accumulates only if `own` does, unless `micro_batch_size` asks for that.

    A loss that is averaged wrongly shows only between cells whose micro-batches differ, and one that is summed wrongly
    only between those whose accumulation does. `vary` asks for both to differ, and names the one to take otherwise.
    """
    total = own.micro_batch_size * own.accumulation
    unit = ranks * (micro_batch_size or 1)
    if total % unit:
        parts = f"{ranks} ranks" + (f" × train.micro_batch_size {micro_batch_size}" if micro_batch_size else "")
        raise Unsupported(
            f"The script's batch of {total} ({own.micro_batch_size} per device × {own.accumulation} accumulated) does "
            f"not divide by {parts}. Set train.batch_size to a multiple of {unit}."
        )
    share = total // ranks
    if micro_batch_size or own.accumulation == 1 or ranks == 1:
        size = micro_batch_size or min(share, own.micro_batch_size)
        return Split(size, share // size)
    # Larger micro-batches need memory, and a script that takes single rows may have nothing that pads them.
    largest = own.micro_batch_size * (2 if vary and own.micro_batch_size > 1 else 1)
    splits = [Split(size, share // size) for size in range(1, largest + 1) if share % size == 0]

    def merit(split: Split) -> tuple[bool, bool, bool, int]:
        differs = [name for name in Split._fields if vary and getattr(split, name) != getattr(own, name)]
        size = split.micro_batch_size
        return len(differs) == 2, vary in differs, size <= own.micro_batch_size, -abs(size - own.micro_batch_size)

    return max(splits, key=merit)
