"""A corpus as token ids, with the bounds of its words, sentences and chunks. Flat arrays keep a token to five bytes."""

from __future__ import annotations

import functools
import itertools
from array import array
from typing import Any, Iterator

import jieba
from chunks import Packer
from documents import read_documents
from records import Words

from harness.job import InputError, Job

LONG_WORD = 12  # tokens; text whose words are this long on average has no spaces between them
MOST_UNKNOWN = 0.05  # beyond this share of [UNK], the model was probably made for another language


class Corpus:
    def __init__(self, job: Job, tokenizer: Any, split: str) -> None:
        self._ids, self._starts_word = array("i"), bytearray()
        self._bounds = array("q", [0])  # where each sentence starts, and the last one ends
        self.chunks: list[range] = []

        path, packer = job.config.data[split], Packer(job.config.data)
        for place, sentences in encoded_documents(job, tokenizer, path):
            first = len(self._bounds) - 1
            chunks = packer.add(place, [sum(map(len, words)) for words in sentences])
            self.chunks += [range(first + chunk.start, first + chunk.stop) for chunk in chunks]
            for words in sentences if chunks else ():
                self._append(words)
            if packer.documents % 1000 == 0:
                job.progress()
        packer.require_pairs(path)
        self._describe(job, split, packer, tokenizer.unk_token_id)

    def sentences(self, chunk: range) -> list[Words]:
        found: list[Words] = []
        for sentence in chunk:
            found.append([])
            for place in range(self._bounds[sentence], self._bounds[sentence + 1]):
                if self._starts_word[place]:
                    found[-1].append([])
                found[-1][-1].append(self._ids[place])
        return found

    def _append(self, words: Words) -> None:
        for word in words:
            self._ids.extend(word)
            self._starts_word.extend([True] + [False] * (len(word) - 1))
        self._bounds.append(len(self._ids))

    def _describe(self, job: Job, split: str, packer: Packer, unknown: int) -> None:
        lost = len(packer.single) + len(packer.too_long)
        counts = {"documents": packer.documents, "documents_lost": lost, "pairs": packer.chunks}
        job.record(**{f"{split}_{name}": count for name, count in counts.items()})
        job.note(
            f"data.{split}: {packer.documents:,} documents give {packer.chunks:,} pairs, "
            f"from {packer.sentences_used:,} of their {packer.sentences:,} sentences. {packer.losses()}".strip()
        )
        if len(self._ids) > LONG_WORD * sum(self._starts_word):
            job.note("The text has hardly any spaces, so whole sentences are masked. Set data.split_sentences=true.")
        if (share := self._ids.count(unknown) / len(self._ids)) > MOST_UNKNOWN:
            job.note(f"{share:.0%} of the tokens of data.{split} are not in the vocabulary. Check model.path.")


def encoded_documents(job: Job, tokenizer: Any, path: str) -> Iterator[tuple[str, list[Words]]]:
    data, size = job.config.data, len(tokenizer)
    segmenter = jieba.Tokenizer()
    segmenter.tmp_dir = str(job.scratch)  # or it would trust a cache in the shared temporary folder

    @functools.lru_cache(maxsize=1 << 18)
    def encode(word: str) -> list[int]:
        return tokenizer.convert_tokens_to_ids(tokenizer.tokenize(word))

    def words_of(sentence: str | Words) -> Words:
        if not isinstance(sentence, str):
            return sentence
        words = segmenter.cut(sentence) if data.split_sentences else sentence.split()
        return list(filter(None, map(encode, words)))

    for place, given in read_documents(path, data):
        sentences = [words for sentence in given if (words := words_of(sentence))]
        if (highest := max(map(max, itertools.chain(*sentences)), default=0)) >= size:
            raise InputError(
                f"{place} has token id {highest}, but the vocabulary has {size} tokens. "
                "Set data.vocab or model.path to what the file was made with."
            )
        yield place, sentences
