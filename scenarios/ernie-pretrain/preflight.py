"""Refuses data that can yield no sentence pair, before a stack is built or a model is loaded."""

from __future__ import annotations

import re
from typing import Any

from chunks import Packer
from documents import read_documents, vocabulary_file
from records import Words

from harness.job import InputError, read_lines

# Each match is at least one token in any vocabulary. The job checks again, with the real lengths.
FEWEST_TOKENS = re.compile(r"[\u4e00-\u9fff，。、；：？！]|[^\s\u4e00-\u9fff，。、；：？！]+")


def check(config: Any) -> None:
    data = config.data
    if not data.train:
        raise InputError("data.train is not set. Name a text file, a .gz of make_pretrain_data.py, or a folder.")
    if config.model.path and (config.model.preset or data.vocab):
        raise InputError("model.preset and data.vocab make an untrained model. Leave them out, or model.path.")
    for path in filter(None, (data.train, data.eval)):
        packer = Packer(data)
        for document in read_documents(path, data):
            if not packer.chunks:  # after the first pair, the rest need only be readable
                packer.add(document.place, [_fewest_tokens(sentence) for sentence in document.sentences])
        packer.require_pairs(path)
    if not config.model.path and (vocabulary := vocabulary_file(data)):
        list(read_lines(vocabulary))


def _fewest_tokens(sentence: str | Words) -> int:
    return len(FEWEST_TOKENS.findall(sentence)) if isinstance(sentence, str) else sum(map(len, sentence))
