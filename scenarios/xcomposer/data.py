"""From conversations to token ids, labels and batches."""

from __future__ import annotations

import itertools
import random
from pathlib import Path
from typing import Any, Iterator

import torch
from checkpoint import Checkpoint
from conversations import IMAGE_MARK, TURN_END, TURN_START, Conversation, read_sources
from images import check_images, pixels
from model import IMAGE, NO_LOSS
from tokenizer import Tokenizer
from torch.nn.utils.rnn import pad_sequence

from harness.job import InputError, Job

PADDING = 0  # any id will do
ROWS_SHOWN = 3


class Rows(torch.utils.data.Dataset):
    """A row is tokenised and its images are read when it is asked for, so memory holds only the text."""

    def __init__(self, checkpoint: Checkpoint, max_length: int) -> None:
        self.tokenizer = Tokenizer(checkpoint.folder)
        self.img_size, self.patches = checkpoint.img_size, checkpoint.patches
        self.max_length = min(max_length, checkpoint.positions)
        self.conversations: list[Conversation] = []
        self.cut: list[Conversation] = []

    def __len__(self) -> int:
        return len(self.conversations)

    def __getitem__(self, index: int) -> dict[str, Any]:
        conversation = self.conversations[index]
        ids, labels = self.encode(conversation)
        return self.tensors(conversation, ids[: self.max_length], labels[: self.max_length])

    def tensors(self, conversation: Conversation, ids: list[int], labels: list[int]) -> dict[str, Any]:
        paths = conversation.images[: -(-ids.count(IMAGE) // self.patches)]
        images = [pixels(path, conversation.place, self.img_size) for path in paths]
        return {
            "input_ids": torch.tensor(ids),
            "labels": torch.tensor(labels),
            "pixel_values": torch.stack(images) if images else torch.zeros(0, 3, self.img_size, self.img_size),
        }

    def encode(self, conversation: Conversation) -> tuple[list[int], list[int]]:
        """The ids and labels before any cut. Labels are not shifted."""
        tokenizer = self.tokenizer
        text = "".join(f"{TURN_START}{turn.role}\n{turn.text}{TURN_END}\n" for turn in conversation.turns) + "</s>"
        if IMAGE_MARK not in text:
            text = IMAGE_MARK * len(conversation.images) + text
        ids: list[int] = []
        start = [tokenizer.bos]  # it opens the first text, even where an image comes before that
        for number, piece in enumerate(text.split(IMAGE_MARK)):
            if number:
                ids += [IMAGE] * self.patches
            if piece:
                ids += start + tokenizer.encode(piece)
                start = []

        labels = [NO_LOSS] * len(ids)
        end = 0
        for number, turn in enumerate(conversation.turns, 1):
            begin = ids.index(tokenizer.turn_start, end)
            end = len(ids) if number == len(conversation.turns) else ids.index(tokenizer.turn_end, begin) + 1
            if turn.role == "assistant":
                answer = slice(begin + tokenizer.header_length, end)
                labels[answer] = [NO_LOSS if each == IMAGE else each for each in ids[answer]]
        return ids, labels


def collate(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """No attention mask: the padding comes last, where causal attention never looks.

    Images are padded too, to [rows, images, 3, size, size], since DataParallel splits every tensor by its rows.
    """
    padding = {"input_ids": PADDING, "labels": NO_LOSS, "pixel_values": 0}
    return {
        name: pad_sequence([row[name] for row in rows], batch_first=True, padding_value=value)
        for name, value in padding.items()
    }


def load_rows(job: Job, checkpoint: Checkpoint) -> tuple[Rows, Rows | None]:
    """The training rows, and the evaluation rows or None."""
    return load_split(job, checkpoint, "train"), load_split(job, checkpoint, "eval") if job.config.data.eval else None


def load_split(job: Job, checkpoint: Checkpoint, split: str) -> Rows:
    data = job.config.data
    rows = Rows(checkpoint, data.max_length)
    limit = f"data.max_length={data.max_length}"
    if rows.max_length < data.max_length:
        limit = f"the model's {rows.max_length} positions"
    without_loss = []
    for number, conversation in enumerate(mix(job, split)):
        ids, labels = rows.encode(conversation)
        check_ids(checkpoint, conversation, ids[: rows.max_length])
        if all(label == NO_LOSS for label in labels[: rows.max_length]):
            without_loss.append(conversation)
        else:
            rows.conversations.append(conversation)
            if len(labels) > rows.max_length:
                rows.cut.append(conversation)
        if number % 1000 == 0:
            job.progress()

    why = f"no answer begins within {limit}, of which an image takes {rows.patches}"
    if not rows:
        raise InputError(f"No row of {data[split]} carries loss: {why}. Add answers, allow more, or lower img_size.")
    check_images(job, rows.conversations)
    counts = {"rows": len(rows), "rows_cut": len(rows.cut), "rows_without_loss": len(without_loss)}
    job.record(**{f"{split}_{name}": count for name, count in counts.items()})
    images = sum(len(each.images) for each in rows.conversations)
    job.note(f"data.{split}: {len(rows):,} rows with {images:,} images.")
    if rows.cut:
        job.note(f"data.{split}: {len(rows.cut):,} of them are cut at {limit}, first {rows.cut[0].place}.")
    if without_loss:
        job.note(f"data.{split}: {len(without_loss):,} more are left out, first {without_loss[0].place}: {why}.")
    return rows


def check_ids(checkpoint: Checkpoint, conversation: Conversation, ids: list[int]) -> None:
    """Only the ids that the data uses: a tokenizer may have spare tokens for which the model has no row."""
    highest, known = max(ids), checkpoint.sizes["vocab_size"]
    if highest >= known:
        raise InputError(
            f"{conversation.place}: the tokenizer gives the id {highest:,}, but the model has only {known:,} tokens. "
            f"Put the model's own tokenizer files in {checkpoint.name}."
        )


def mix(job: Job, split: str) -> Iterator[Conversation]:
    data = job.config.data
    # The evaluation rows are the same whatever the seed, so that runs can be compared.
    chance = random.Random(job.config.seed if split == "train" else 0)
    for source in read_sources(Path(data[split]), data):
        if source.wanted != len(source.conversations):
            job.note(
                f"{source.path} has {len(source.conversations):,} rows and gives {source.wanted:,}, since data.amounts "
                f"is {data.amounts} (XComposer 2.0 means thousands, 2.5 a ratio)."
            )
        yield from source.draw(chance)


def show_rows(job: Job, name: str, rows: Rows) -> None:
    """The first rows, and the first that is cut."""
    for conversation in {each.place: each for each in rows.conversations[:ROWS_SHOWN] + rows.cut[:1]}.values():
        ids, labels = rows.encode(conversation)
        kept = [(each, label != NO_LOSS) for each, label in zip(ids[: rows.max_length], labels)]
        pieces = [
            (spell(rows, [each for each, _ in run]), loss)
            for loss, run in itertools.groupby(kept, key=lambda pair: pair[1])
        ]
        title = f"{name} row, {conversation.place}: {len(kept)} tokens, loss on {sum(loss for _, loss in kept)}"
        job.show(title, pieces)
        if len(ids) > len(kept):
            job.show(f"Cut from that row: {len(ids) - len(kept)} tokens", [(spell(rows, ids[len(kept) :]), False)])


def spell(rows: Rows, ids: list[int]) -> str:
    runs = [list(run) for _, run in itertools.groupby(ids, key=lambda each: each == IMAGE)]
    return "".join(f"<{len(run)} image tokens>" if run[0] == IMAGE else rows.tokenizer.decode(run) for run in runs)
