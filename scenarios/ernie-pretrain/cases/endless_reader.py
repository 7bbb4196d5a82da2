"""A reader that works as the report's does: it goes round its files forever, and skips a chunk that gives no pair."""

from __future__ import annotations

import random
from typing import Any, Iterator

import paddle
from corpus import encoded_documents
from data import SHORT_RATE, Masker
from records import Words

from harness.job import Job


class EndlessBatches(paddle.io.IterableDataset):
    def __init__(self, job: Job, tokenizer: Any, masker: Masker) -> None:
        self._masker, self._config = masker, job.config
        self._chunks: list[list[Words]] = []
        for _, sentences in encoded_documents(job, tokenizer, job.config.data.train):
            chunk: list[Words] = []
            for sentence in sentences:
                chunk.append(sentence)
                if _size(chunk) > job.config.data.max_length or sentence is sentences[-1]:
                    self._chunks.append(chunk)
                    chunk = []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        draw, longest = random.Random(self._config.seed), self._config.data.max_length
        examples = []
        while True:
            for chunk in self._chunks:
                target = draw.randint(1, longest) if draw.random() < SHORT_RATE else longest
                first, second = _halves(chunk, draw.randint(1, target), target)
                if first and second:
                    examples.append(self._masker.example(first, second, draw))
                if len(examples) == self._config.train.batch_size:
                    yield self._masker.collate(examples)
                    examples = []


def apply(script: Any) -> None:
    class Trainer(script.PretrainingTrainer):
        loader_batch_size = None  # the reader has made the batches

        def get_train_dataloader(self) -> Any:
            return paddle.io.DataLoader(self.train_dataset, batch_size=self.loader_batch_size)

    script.PretrainingTrainer = Trainer
    script.load_pairs = lambda *arguments: (EndlessBatches(*arguments), None)


def _halves(chunk: list[Words], cut: int, target: int) -> tuple[list[Words], list[Words]]:
    """The whole sentences that end before the cut, and those that end between it and the target."""
    first: list[Words] = []
    second: list[Words] = []
    end = 0
    for sentence in chunk:
        end += _size([sentence])
        if end < target:
            (first if end < cut else second).append(sentence)
    return first, second


def _size(sentences: list[Words]) -> int:
    size = 0
    for words in sentences:
        size += sum(map(len, words))
    return size
