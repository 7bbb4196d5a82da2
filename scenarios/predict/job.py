"""Batch generation with a causal language model: one row for each input, in order, on any number of ranks."""

from __future__ import annotations

import json
import time
from typing import Any, Iterator

from data import describe, show_prompts, store_conversations, tokenize_once
from generation import Generator, batches, generation_options
from journal import Journal, write_whole
from llamafactory_config import remarks
from model import find_base, load_model, load_tokenizer, room_for_prompts
from prompts import Encoder
from scores import mean_scores

from harness.job import Job, Unsupported
from harness.job.torch import observe, wait_for_ranks


def main(job: Job) -> None:
    config = job.config
    if config.parallel.engine not in ("single", "ddp"):
        raise Unsupported(
            f"parallel={config.parallel.engine} is for training: generation has no gradients to share, and its rows "
            "end at different steps. parallel=ddp gives each rank the whole model and a share of the rows."
        )
    options = generation_options(config.generate)
    base_path = find_base(job)
    encoder, prompts = prepare(job, base_path, options)
    model = load_model(job, base_path, encoder.tokenizer, prompts)
    generator = Generator(job, model, encoder, options)

    journal = Journal(job.out / ".journal", prompts["checksum"])
    left = batches(prompts["length"], config.predict.batch_size, skip=journal.answers)
    if job.resume:
        job.note(f"Going on with {len(journal.answers):,} of {len(prompts):,} rows finished.")
    job.record(rows=len(prompts), rows_resumed=len(journal.answers))
    wait_for_ranks()  # every rank must have seen the same rows as finished

    job.phase("predict")
    with observe(job, model):
        generator.rehearse()
    began = time.perf_counter()
    for rows in left[job.rank :: job.ranks]:
        job.progress(len(journal.answers), len(prompts))
        journal.add(rows, generator.answer(prompts[rows]["source"], number=rows[0]))
    wait_for_ranks()

    if job.is_main:
        seconds = time.perf_counter() - began
        journal.catch_up()
        job.progress(len(prompts), len(prompts))
        if left:
            job.record(tokens_per_second=sum(journal.answers[row].tokens for rows in left for row in rows) / seconds)
        job.phase("score")
        save_results(job, encoder, prompts, journal)


def prepare(job: Job, base_path: str, options: dict[str, Any]) -> tuple[Encoder, Any]:
    for remark in remarks(job.config):
        job.note(remark)
    room = room_for_prompts(job, base_path, options["max_new_tokens"])
    encoder = Encoder(job, load_tokenizer(job, base_path), room)
    conversations = store_conversations(job, job.scratch / "cache")
    prompts = tokenize_once(job, conversations, encoder)
    describe(job, prompts, encoder)
    return encoder, prompts


def save_results(job: Job, encoder: Encoder, prompts: Any, journal: Journal) -> None:
    def lines() -> Iterator[str]:
        for row, prompt in enumerate(prompts):
            text = encoder.tokenizer.decode(prompt["source"])
            fields = {"prompt": text, "predict": journal.answers[row].text, "label": prompt["label"]}
            yield json.dumps(fields, ensure_ascii=False) + "\n"

    write_whole(job.out / "generated_predictions.jsonl", lines())

    unended = sum(not answer.ended for answer in journal.answers.values())
    if unended:
        job.note(f"{unended:,} of {len(prompts):,} answers were stopped by generate.max_new_tokens.")
    labelled = enumerate(zip(prompts["label"], prompts["scored"]))
    scores = mean_scores(job, [(journal.answers[row].text, label) for row, (label, scored) in labelled if scored])
    write_whole(job.out / "predict_results.json", [json.dumps(scores, indent=4), "\n"])
    job.record(answers_cut=unended, **scores)


def preview(job: Job) -> None:
    encoder, prompts = prepare(job, find_base(job), generation_options(job.config.generate))
    show_prompts(job, prompts, encoder)
