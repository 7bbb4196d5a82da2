"""From logits to scores and predictions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from data import Encoded
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, log_loss
from tables import write_table

from harness.job import Job


def summary(output: Any) -> dict[str, float]:
    """For Trainer, which can then keep the best checkpoint by either."""
    return _scores(output.label_ids, output.predictions.argmax(-1))


def record_scores(job: Job, examples: Encoded, logits: Any) -> None:
    if not examples.targets:
        return
    predicted, numbers = logits.argmax(-1), range(len(examples.labels))
    scores: dict[str, Any] = _scores(examples.targets, predicted)
    counts = confusion_matrix(examples.targets, predicted, labels=numbers)
    scores["confusion_matrix"] = {"labels": examples.labels, "counts": counts}  # a row for each true label
    prefix = "test_" if examples.name == "test" else ""
    job.record(**{prefix + name: value for name, value in scores.items()})
    job.record(**{f"{examples.name}_loss": log_loss(examples.targets, _probabilities(logits), labels=numbers)})


def write_predictions(path: Path, examples: Encoded, logits: Any) -> None:
    """One row for each input row, in its order."""
    rows = [
        [row.text, examples.labels[chances.argmax()], f"{chances.max():.4f}", row.label or ""]
        for row, chances in zip(examples.rows, _probabilities(logits))
    ]
    write_table(path, [["text", "prediction", "confidence", "label"], *rows])


def _scores(targets: Any, predicted: Any) -> dict[str, float]:
    macro_f1 = f1_score(targets, predicted, average="macro", zero_division=0)
    return {"accuracy": float(accuracy_score(targets, predicted)), "macro_f1": float(macro_f1)}


def _probabilities(logits: Any) -> Any:
    weights = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
