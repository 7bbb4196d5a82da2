"""A split's rows as tokens. They are padded later, each batch to its longest."""

from __future__ import annotations

from typing import Any

import paddle
from splits import Splits

from harness.job import Job

MOST_UNKNOWN = 0.05  # beyond this share of [UNK], the model was probably made for another language


class Encoded(paddle.io.Dataset):
    def __init__(self, job: Job, tokenizer: Any, splits: Splits, name: str) -> None:
        self.name, self.rows, self.labels = name, splits.rows[name], splits.labels
        numbers = {label: number for number, label in enumerate(self.labels)}
        self.targets = [numbers[row.label] for row in self.rows if row.label is not None]
        if len(self.targets) < len(self.rows):
            self.targets = []

        room = job.config.data.max_length - 2
        self.ids: list[list[int]] = []
        self.cut: dict[int, list[int]] = {}
        for index, row in enumerate(self.rows):
            ids = tokenizer.convert_tokens_to_ids(tokenizer.tokenize(row.text))
            self.ids.append(tokenizer.build_inputs_with_special_tokens(ids[:room]))
            if ids[room:]:
                self.cut[index] = ids[room:]
            if index % 1000 == 999:
                job.progress()
        self.lengths = [len(ids) for ids in self.ids]
        if self.rows:
            self._describe(job, tokenizer.unk_token_id)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example: dict[str, Any] = {"input_ids": self.ids[index], "token_type_ids": [0] * self.lengths[index]}
        return {**example, "labels": self.targets[index]} if self.targets else example

    def _describe(self, job: Job, unknown: int) -> None:
        job.record(**{f"{self.name}_rows": len(self), f"{self.name}_rows_cut": len(self.cut)})
        job.note(f"{self.name}: {len(self):,} rows, {len(self.cut):,} of them cut at data.max_length.")
        share = sum(ids.count(unknown) for ids in self.ids) / sum(self.lengths)
        if share > MOST_UNKNOWN:
            job.note(f"{share:.0%} of the {self.name} tokens are not in the model's vocabulary. Check model.path.")


def show_examples(job: Job, tokenizer: Any, examples: Encoded) -> None:
    """The first rows, and the longest."""
    if not examples:
        return
    longest = max(range(len(examples)), key=examples.lengths.__getitem__)
    for index in sorted({*range(min(2, len(examples))), longest}):
        row, cut = examples.rows[index], examples.cut.get(index)
        title = f"{examples.name}, {row.place}: {examples.lengths[index]} tokens"
        if cut:
            title += f", and {len(cut)} cut: {' '.join(tokenizer.convert_ids_to_tokens(cut[:40]))}"
        tokens = " ".join(tokenizer.convert_ids_to_tokens(examples.ids[index]))
        job.show(title, [(f"{tokens} ", False), *([(row.label, True)] if row.label else [])])
