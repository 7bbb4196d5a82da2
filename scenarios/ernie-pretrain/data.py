"""Draws a masked sentence pair from each chunk. There are only so many chunks, so reading them always ends."""

from __future__ import annotations

import itertools
import random
from typing import Any

import numpy as np
import paddle
from corpus import Corpus
from records import Words

from harness.job import Job

SHORT_RATE = 0.15  # of the pairs are shortened, so that the model knows short texts too
MOST_HELD_OUT = 512
SWAPPED, IN_ORDER = 0, 1


class Masker:
    """Makes examples, and batches of them."""

    def __init__(self, tokenizer: Any, rate: float) -> None:
        self._rate = rate
        self._cls, self._sep = tokenizer.cls_token_id, tokenizer.sep_token_id
        self._mask, self._pad = tokenizer.mask_token_id, tokenizer.pad_token_id
        self._ordinary = sorted(set(range(len(tokenizer))) - set(tokenizer.all_special_ids))

    def example(self, first: list[Words], second: list[Words], draw: random.Random) -> dict[str, Any]:
        order = draw.choice((SWAPPED, IN_ORDER))
        halves = [list(itertools.chain(*half)) for half in ((first, second) if order == IN_ORDER else (second, first))]
        ids, types, words = [self._cls], [0], []
        for kind, half in enumerate(halves):
            for word in half:
                words.append(range(len(ids), len(ids) + len(word)))
                ids += word
            ids.append(self._sep)
            types += [kind] * (len(ids) - len(types))
        chosen = draw.sample(words, max(1, round(len(words) * self._rate)))
        targets = {place: ids[place] for place in sorted(itertools.chain(*chosen))}
        for place, token in targets.items():
            ids[place] = draw.choices((self._mask, draw.choice(self._ordinary), token), weights=(80, 10, 10))[0]
        return {"ids": ids, "types": types, "targets": targets, "order": order}

    def collate(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        width = max(len(example["ids"]) for example in examples)
        ids, types = np.full((len(examples), width), self._pad, np.int64), np.zeros((len(examples), width), np.int64)
        for row, example in enumerate(examples):
            ids[row, : len(example["ids"])], types[row, : len(example["ids"])] = example["ids"], example["types"]
        masked = [(row, *target) for row, example in enumerate(examples) for target in example["targets"].items()]
        rows, places, tokens = np.array(masked, np.int64).T
        owns = rows == np.arange(len(examples))[:, None]
        return {
            "input_ids": ids,
            "token_type_ids": types,
            "masked_positions": rows * width + places,
            "masked_ids": tokens.copy(),
            "shares": (owns / owns.sum(1, keepdims=True)).astype(np.float32),  # of each masked token in each pair
            "labels": np.array([example["order"] for example in examples], np.int64),
        }


class Pairs(paddle.io.Dataset):
    """Each epoch cuts and masks a chunk anew. The draw depends only on the seed, the epoch and the chunk."""

    def __init__(self, corpus: Corpus, chunks: list[range], masker: Masker, seed: int | str) -> None:
        self._corpus, self._chunks, self._masker, self._seed = corpus, chunks, masker, seed
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._chunks)

    def __getitem__(self, index: int) -> dict[str, Any]:
        draw = random.Random(f"{self._seed} {self._epoch} {index}")
        sentences = self._corpus.sentences(self._chunks[index])
        if draw.random() < SHORT_RATE:
            sentences = sentences[: draw.randint(2, len(sentences))]
        cut = draw.randrange(1, len(sentences))
        return self._masker.example(sentences[:cut], sentences[cut:], draw)


def load_pairs(job: Job, tokenizer: Any, masker: Masker) -> tuple[Pairs, Pairs | None]:
    """The pairs to train on, and those to evaluate on. No seed changes the latter, so runs can be compared."""
    data = job.config.data
    corpus = held_corpus = Corpus(job, tokenizer, "train")
    chunks = corpus.chunks
    if data.eval:
        held_corpus = Corpus(job, tokenizer, "eval")
        held = held_corpus.chunks
    else:
        count = min(max(round(len(chunks) * data.holdout), 1), MOST_HELD_OUT, len(chunks) // 2) if data.holdout else 0
        held = [chunks[number * len(chunks) // count] for number in range(count)]
        taken = set(held)
        chunks = [chunk for chunk in chunks if chunk not in taken]
    return Pairs(corpus, chunks, masker, job.config.seed), Pairs(held_corpus, held, masker, "held out") or None


def show_pairs(job: Job, tokenizer: Any, name: str, pairs: Pairs) -> None:
    for index in sorted({0, len(pairs) // 2, len(pairs) - 1}):
        example = pairs[index]
        pieces = []
        for place, token in enumerate(tokenizer.convert_ids_to_tokens(example["ids"])):
            target = example["targets"].get(place)
            answer = "" if target is None else f"→{tokenizer.convert_ids_to_tokens(target)}"
            pieces.append((f"{token}{answer} ", target is not None))
        runs = itertools.groupby(pieces, key=lambda piece: piece[1])
        pieces = [("".join(text for text, _ in run), has_loss) for has_loss, run in runs]
        order = "in order" if example["order"] == IN_ORDER else "swapped"
        job.show(f"{name} pair {index + 1} of {len(pairs)}, {order}: loss on {len(example['targets'])} tokens", pieces)
