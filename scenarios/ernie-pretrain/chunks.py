"""Packs whole sentences into chunks, each of which yields a pair, and accounts for the documents that yield none."""

from __future__ import annotations

from typing import Any, Sequence

from harness.job import InputError

SPECIAL_TOKENS = 3  # [CLS] A [SEP] B [SEP]


def pack(lengths: Sequence[int], room: int) -> list[range]:
    """Runs of two or more neighbouring sentences, each of at most `room` tokens."""
    chunks = []
    start = 0
    while start < len(lengths):
        end, size = start + 1, lengths[start]
        while end < len(lengths) and size + lengths[end] <= room:
            end, size = end + 1, size + lengths[end]
        if end - start > 1:
            chunks.append(range(start, end))
        elif start and lengths[start - 1] + size <= room:
            chunks.append(range(start - 1, end))  # one that is left over borrows its neighbour
        start = end
    return chunks


class Packer:
    def __init__(self, data: Any) -> None:
        self._data = data
        self.documents = self.chunks = self.sentences = self.sentences_used = 0
        self.single: list[str] = []  # the places of the documents that have fewer than two sentences
        self.too_long: list[str] = []  # and of those in which no two neighbours fit
        self._needed: list[int] = []

    def add(self, place: str, lengths: Sequence[int]) -> list[range]:
        chunks = pack(lengths, self._data.max_length - SPECIAL_TOKENS)
        self.documents += 1
        self.chunks += len(chunks)
        self.sentences += len(lengths)
        self.sentences_used += len({index for chunk in chunks for index in chunk})
        if len(lengths) < 2:
            self.single.append(place)
        elif not chunks:
            self.too_long.append(place)
            self._needed.append(min(map(sum, zip(lengths, lengths[1:]))) + SPECIAL_TOKENS)
        return chunks

    def require_pairs(self, path: str) -> None:
        if not self.documents:
            raise InputError(f"{path} holds no text. Write one sentence a line, and a blank line between documents.")
        if not self.chunks:
            raise InputError(f"{path} yields no sentence pair, so there is nothing to train on. {self.losses()}")

    def losses(self) -> str:
        """How many documents each cause took, and what to change."""
        split = "" if self._data.split_sentences else ", or set data.split_sentences=true if a line is a paragraph"
        causes = []
        if self.single:
            causes.append(
                f"{len(self.single):,} of {self.documents:,} documents have a single sentence (first: "
                f"{self.single[0]}). Put each sentence on a line, with blank lines only between documents{split}."
            )
        if self.too_long:
            causes.append(
                f"{len(self.too_long):,} of {self.documents:,} documents have no two neighbouring sentences that fit "
                f"in data.max_length={self._data.max_length} (first: {self.too_long[0]}; {self.sentences:,} sentences "
                f"in all). Raise that to at least {min(self._needed):,}{split}."
            )
        return " ".join(causes)
