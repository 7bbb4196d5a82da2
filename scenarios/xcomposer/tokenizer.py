"""A checkpoint's tokenizer, read from its data files. Upstream's tokenizer class is code, which is never run."""

from __future__ import annotations

import itertools
import json
import re
from pathlib import Path

import sentencepiece
import tokenizers
from conversations import TURN_END, TURN_START

from harness.job import InputError

FILES = ("tokenizer.model", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


class SentencePieces:
    """As transformers wraps a tokenizer.model: added tokens are cut out first, and the rest is encoded in parts."""

    def __init__(self, folder: Path) -> None:
        self.core = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        self.added = {piece: self.core.piece_to_id(piece) for piece in ("<unk>", "<s>", "</s>")}
        if (folder / "added_tokens.json").is_file():
            self.added.update(json.loads((folder / "added_tokens.json").read_bytes()))
        if (folder / "tokenizer_config.json").is_file():
            listed = json.loads((folder / "tokenizer_config.json").read_bytes()).get("added_tokens_decoder", {})
            self.added.update({token["content"]: int(number) for number, token in listed.items()})
        self.pattern = re.compile(f"({'|'.join(map(re.escape, sorted(self.added, key=len, reverse=True)))})")

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in self.pattern.split(text):
            ids += [self.added[part]] if part in self.added else self.core.encode(part)
        return ids

    def decode(self, ids: list[int]) -> str:
        names = {number: name for name, number in self.added.items()}
        # The embeddings may have more rows than the tokenizer has pieces.
        known = [each for each in ids if each in names or each < len(self.core)]
        return "".join(
            "".join(names[each] for each in run) if is_added else self.core.decode(list(run))
            for is_added, run in itertools.groupby(known, key=lambda each: each in names)
        )


class TokenizerJson:
    def __init__(self, folder: Path) -> None:
        self.core = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.core.no_truncation()
        self.core.no_padding()

    def encode(self, text: str) -> list[int]:
        return self.core.encode(text, add_special_tokens=False).ids

    def decode(self, ids: list[int]) -> str:
        return self.core.decode(ids, skip_special_tokens=False)


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        # Upstream trains with the tokenizer.model, where there are both.
        kind = SentencePieces if (folder / "tokenizer.model").is_file() else TokenizerJson
        try:
            core = kind(folder)
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(
                f"{folder} has no readable tokenizer.model or tokenizer.json ({error}). Copy it from the base model."
            ) from None
        self.encode, self.decode = core.encode, core.decode
        self.bos, self.eos, self.turn_start, self.turn_end = (
            self.id_of(token, folder) for token in ("<s>", "</s>", TURN_START, TURN_END)
        )
        header = self.encode(f"{TURN_START}assistant\n")
        self.header_length = len(header) - header.index(self.turn_start)

    def id_of(self, token: str, folder: Path) -> int:
        last = self.encode(token)[-1]  # a SentencePiece model may put a space before it
        if self.decode([last]).strip() != token:
            raise InputError(f"The tokenizer in {folder} has no token {token}. Use that of InternLM-XComposer2.")
        return last
