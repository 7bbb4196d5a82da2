"""Greedy answers to a few rows' first questions, for a person to read."""

from __future__ import annotations

import json
from typing import Any

import torch
from conversations import Conversation
from data import Rows, collate
from model import NO_LOSS, Cache

from harness.job import Job


def write_answers(job: Job, model: Any, rows: Rows, device: Any) -> None:
    """Every rank answers the same rows, since under FSDP and ZeRO-3 each holds only a part of the model."""
    job.phase("answer")
    model.eval()
    lines = []
    for conversation in rows.conversations[: job.config.answers.count]:
        first = [turn.role for turn in conversation.turns].index("assistant")
        row = {
            "id": conversation.id,
            "image": conversation.images,
            "question": "\n".join(turn.text for turn in conversation.turns[:first]),
            "answer": answer(job, model, rows, conversation, device),
            "reference": conversation.turns[first].text,
        }
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    if job.is_main and lines:
        (job.out / "answers.jsonl").write_text("".join(lines), encoding="utf-8")
    job.phase("finish")


@torch.no_grad()
def answer(job: Job, model: Any, rows: Rows, conversation: Conversation, device: Any) -> str:
    ids, labels = rows.encode(conversation)
    start = next(index for index, label in enumerate(labels) if label != NO_LOSS)
    prompt = collate([rows.tensors(conversation, ids[:start], labels[:start])])
    inputs = {name: prompt[name].to(device) for name in ("input_ids", "pixel_values")}
    cache, tokens = Cache(), []
    for _ in range(job.config.answers.max_new_tokens):
        token = model(**inputs, cache=cache)["logits"].argmax(-1)
        if job.ranks > 1:
            torch.distributed.broadcast(token, src=0)  # or a near tie could end one rank's answer before the others'
        if token.item() in (rows.tokenizer.turn_end, rows.tokenizer.eos):
            break
        tokens.append(token.item())
        inputs = {"input_ids": token}
        job.progress()
    return rows.tokenizer.decode(tokens)
