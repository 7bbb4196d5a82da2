"""BLEU-4 over characters and ROUGE over jieba's words, as LLaMA-Factory computes them."""

from __future__ import annotations

import logging
import statistics
import sys

import jieba
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from rouge_chinese import Rouge

from harness.job import Job

ROUGES = ("rouge-1", "rouge-2", "rouge-l")


def mean_scores(job: Job, pairs: list[tuple[str, str]]) -> dict[str, float]:
    """From 0 to 100, over pairs of prediction and label. No pair, no scores."""
    jieba.setLogLevel(logging.WARNING)
    rows = []
    for prediction, label in pairs:
        rows.append(row_scores(prediction, label))
        if len(rows) % 100 == 0:
            job.progress(len(rows), len(pairs))
    return {f"predict_{name}": statistics.fmean(row[name] for row in rows) for name in (rows[0] if rows else ())}


def row_scores(prediction: str, label: str) -> dict[str, float]:
    scores = {"bleu-4": sentence_bleu([list(label)], list(prediction), smoothing_function=SmoothingFunction().method3)}
    scores.update(dict.fromkeys(ROUGES, 0.0))
    if prediction.strip() and label.strip():
        # rouge-chinese recurses once for each word.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), len(prediction) + len(label) + 1000))
        (found,) = Rouge().get_scores(" ".join(jieba.cut(prediction)), " ".join(jieba.cut(label)))
        scores.update({name: found[name]["f"] for name in ROUGES})
    return {name: round(100 * score, 4) for name, score in scores.items()}
