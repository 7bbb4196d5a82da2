"""From conversations to tokens and labels. These go to a file, so memory hardly grows with the data."""

from __future__ import annotations

import itertools
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from packing import NO_LOSS, pack
from transformers import AutoConfig

from harness.job import InputError, Job
from harness.job.chat import Conversations, ReplyMasker
from harness.job.torch import load_pretrained, wait_for_ranks

MOST_HELD_OUT = 1000
LOSSES = {
    "rows_blank": "Rows that have an empty reply are left out",
    "rows_unanswered": "Where a row ends with a question that has no reply, that question is left out",
    "rows_cut": "Rows that are longer than data.max_length lose their ends",
    "rows_without_loss": "Rows that have no reply within data.max_length are left out",
}


class Tokens:
    """The conversations of one split: a token and its label in each line of an array."""

    def __init__(self, path: Path) -> None:
        self.pairs = np.memmap(path, dtype=np.int32, mode="r").reshape(-1, 2)
        self.lengths, self.checksums = np.load(path.with_suffix(".npy")).T.tolist()
        self.starts = [0, *itertools.accumulate(self.lengths)]


class Rows(torch.utils.data.Dataset):
    """One conversation in each or, with packing, as many as fit."""

    def __init__(self, data: Any, tokens: Tokens, numbers: list[int]) -> None:
        self.tokens, self.conversations = tokens, len(numbers)
        self.rows = pack(tokens.lengths, numbers, data.max_length) if data.packing else [[each] for each in numbers]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, list[int]]:
        starts = self.tokens.starts
        parts = [self.tokens.pairs[starts[number] : starts[number + 1]] for number in self.rows[index]]
        ids, labels = np.concatenate(parts).T.tolist()
        return {"input_ids": ids, "labels": labels, "position_ids": [at for part in parts for at in range(len(part))]}


def load_rows(job: Job, base_path: str, masker: ReplyMasker) -> tuple[Rows, Rows | None]:
    """The rows to train on, and those to evaluate on or None."""
    data = job.config.data
    config = load_pretrained(job, AutoConfig, base_path)
    config = getattr(config, "text_config", None) or config
    if 0 < (positions := getattr(config, "max_position_embeddings", None) or 0) < data.max_length:
        raise InputError(f"data.max_length is {data.max_length}, but the model has {positions} positions. Lower it.")
    job.note(f"Template {masker.name}: the loss is on the replies, and on the {masker.end_of_turn} that ends each.")

    tokens = tokenize(job, masker, "train", Conversations(data, data.train, *data.also), config.vocab_size)
    chosen = set() if data.eval else hold_out(tokens.checksums, data.holdout)
    train = Rows(data, tokens, [at for at, checksum in enumerate(tokens.checksums) if checksum not in chosen])
    if data.eval:
        trained = set(tokens.checksums)
        tokens = tokenize(job, masker, "eval", Conversations(data, data.eval), config.vocab_size)
        job.guard("held_out", overlap(trained, set(tokens.checksums)))
    held_out = Rows(data, tokens, [at for at, each in enumerate(tokens.checksums) if data.eval or each in chosen])

    job.record(train_conversations=train.conversations, eval_conversations=held_out.conversations, rows=len(train))
    packed = f", packed into {len(train):,} rows" if data.packing else ""
    job.note(f"Conversations: {train.conversations:,} to train on{packed}; {held_out.conversations:,} to evaluate on.")
    return train, held_out or None


def overlap(trained: set[int], evaluated: set[int]) -> str | None:
    """Real data has a few duplicates, and one file may serve for both in a first try."""
    shared = len(trained & evaluated) / len(evaluated)
    if shared < 0.1 or trained == evaluated:
        return None
    return (
        f"{shared:.0%} of the conversations in data.eval are training conversations, so its results would be too good. "
        "Take them out of one of the files, or leave out data.eval."
    )


def tokenize(job: Job, masker: ReplyMasker, split: str, conversations: Conversations, known: int) -> Tokens:
    path = job.scratch / f"{split}.tokens"
    if job.is_main:
        index, learned = [], 0
        lost: dict[str, list[str]] = {kind: [] for kind in LOSSES}
        with path.open("wb") as file:
            for number, (place, conversation) in enumerate(conversations.placed()):
                pairs, kinds = labelled(job.config.data, masker, *conversation)
                for kind in kinds:
                    lost[kind].append(place)
                if pairs is not None:
                    if pairs.max() >= known:
                        raise InputError(f"{place} has token {pairs.max()}, but the model knows only {known:,} tokens.")
                    file.write(pairs.tobytes())
                    index.append((len(pairs), zlib.crc32(pairs.tobytes())))
                    learned += int((pairs[:, 1] != NO_LOSS).sum())
                if number % 256 == 0:
                    job.progress()
        notes = [f"{LOSSES[kind]}: {len(at):,}, the first at {at[0]}." for kind, at in lost.items() if at]
        if not index:
            raise InputError(f"data.{split} leaves nothing to learn from. {' '.join(notes)}")
        np.save(path.with_suffix(".npy"), np.array(index, dtype=np.int64))
        counts = {kind: len(places) for kind, places in lost.items()}
        counts.update(rows_left_out=conversations.count_left_out(), reply_tokens=learned)
        job.record(**{f"{split}_{name}": count for name, count in counts.items()})
        for note in [*notes, *conversations.notes()]:
            job.note(f"data.{split}: {note}")
    wait_for_ranks()
    return Tokens(path)


def labelled(
    data: Any, masker: ReplyMasker, system: str, turns: list[str], answer: str | None
) -> tuple[Any, list[str]]:
    """One conversation's tokens beside their labels, or None if it is left out; and which of LOSSES it has suffered."""
    turns, kinds = (turns[:-1], ["rows_unanswered"]) if answer is None else ([*turns, answer], [])
    if not all(reply.strip() for reply in turns[1::2]):
        return None, ["rows_blank"]
    ids, is_reply = masker(system, turns)
    pairs = np.stack([ids, np.where(is_reply, ids, NO_LOSS)], axis=1).astype(np.int32)[: data.max_length]
    pairs[0, 1] = NO_LOSS  # or, in a packed row, the conversation before would have to predict it
    if (pairs[:, 1] == NO_LOSS).all():
        return None, ["rows_without_loss"]
    return pairs, [*kinds, "rows_cut"] if len(ids) > len(pairs) else kinds


def hold_out(checksums: list[int], share: float) -> set[int]:
    """By content, so that the choice is the same whatever the seed, and a duplicate is never on both sides."""
    distinct = sorted(set(checksums))
    if not share or len(distinct) < 2:
        return set()
    return set(distinct[: min(max(round(len(distinct) * share), 1), MOST_HELD_OUT)])


def show_rows(job: Job, tokenizer: Any, name: str, rows: Rows) -> None:
    for index in sorted({0, min(1, len(rows) - 1), len(rows) - 1}):
        row = rows[index]
        carries_loss = [label != NO_LOSS for label in row["labels"]]
        runs = itertools.groupby(zip(row["input_ids"], carries_loss), key=lambda pair: pair[1])
        pieces = [(tokenizer.decode([token for token, _ in run]), loss) for loss, run in runs]
        title = f"{name} row {index + 1} of {len(rows)}: loss on {sum(carries_loss)} of {len(carries_loss)} tokens"
        job.show(title, pieces)
