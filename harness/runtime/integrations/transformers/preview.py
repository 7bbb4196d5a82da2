"""`--preview` for a script: its first batch, as its own collator makes it."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from harness.errors import InputError
from harness.runtime.process.rank.context import Job

if TYPE_CHECKING:
    from transformers import Trainer

_ROWS = 4
_NO_LOSS = -100


def show_first_batch(job: Job, trainer: Trainer) -> None:
    batch = next(iter(trainer.get_train_dataloader()))
    if "input_ids" not in batch:
        raise InputError(f"--preview shows text, and the script's batches hold only {', '.join(batch)}.")
    holders = [(trainer, "processing_class"), (trainer, "tokenizer"), (trainer.data_collator, "tokenizer")]
    tokenizer = next((getattr(*holder) for holder in holders if getattr(*holder, None) is not None), None)
    if tokenizer is None:
        job.note("The Trainer was given no tokenizer, so these are token numbers.")

    def text(tokens: list[int]) -> str:
        return tokenizer.decode(tokens) if tokenizer is not None else "".join(f"{token} " for token in tokens)

    for row, tokens in enumerate(batch["input_ids"][:_ROWS].tolist()):
        labels = batch["labels"][row].tolist() if "labels" in batch else None
        title = f"Row {row + 1} of the first batch"
        if isinstance(labels, list) and len(labels) == len(tokens):
            runs = itertools.groupby(zip(tokens, labels), key=lambda pair: pair[1] != _NO_LOSS)
            job.show(title, [(text([token for token, _ in run]), learned) for learned, run in runs])
        elif isinstance(labels, list) and all(isinstance(label, int) for label in labels):
            job.show(title, [(text(tokens), False), (text([label for label in labels if label != _NO_LOSS]), True)])
        else:
            job.show(f"{title}, with the label {labels}", [(text(tokens), False)])
