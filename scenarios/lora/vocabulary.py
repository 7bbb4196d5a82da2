"""A tokenizer fits a model if it keeps the ids that the model was trained on. It may add more."""

from __future__ import annotations

from typing import Any

from transformers import AutoTokenizer

from harness.job import InputError, Job
from harness.job.torch import load_pretrained

FEWEST_TOKENS = 100  # for a model that comes with no tokenizer, transformers may make an empty one
LEAST_KEPT = 0.9  # a fine-tuned model's tokenizer often renames its reserved tokens


def check_fit(job: Job, tokenizer: Any) -> None:
    model, given = job.config.model.path, job.config.tokenizer.path
    if not model or not given or given == model:
        return
    try:
        own = load_pretrained(job, AutoTokenizer, model).get_vocab()
    except InputError:
        return  # the model comes with no tokenizer, so there is nothing to compare
    ids = tokenizer.get_vocab()
    kept = sum(ids.get(token) == number for token, number in own.items())
    if len(own) < FEWEST_TOKENS or kept >= LEAST_KEPT * len(own):
        return
    problem = (
        f'The tokenizer "{given}" does not fit the model: it keeps the ids of {kept:,} of its {len(own):,} tokens.'
    )
    if len(ids) <= len(own):
        raise InputError(f"{problem} Leave out tokenizer.path, or name one that extends the model's own.")
    job.note(f"{problem} The embeddings train, but must learn the others anew.")
