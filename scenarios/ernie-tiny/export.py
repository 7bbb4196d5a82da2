"""Exports the model for Paddle Inference, and checks that what was written computes the same."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import paddle
from data import Encoded
from paddle import inference

from harness.job import Job

INPUTS = ("input_ids", "token_type_ids")
PROGRAM = "model.pdmodel" if paddle.__version__.startswith("2.") else "model.json"
TOLERANCE = 1e-3  # of a logit; the two runtimes add in different orders


def export_checked(job: Job, model: Any, tokenizer: Any, examples: Encoded) -> None:
    job.phase("export")
    folder = job.out / "export"
    model.eval()
    if job.config.precision.weights != "fp32":
        model.to(dtype="float32")
    # Two shapes, and one batch with padding: a size that tracing froze would show.
    batches = [_batch(tokenizer, examples, range(min(size, len(examples)))) for size in (1, 8)]
    with paddle.no_grad():
        expected = [model(*(paddle.to_tensor(batch[name]) for name in INPUTS)).numpy() for batch in batches]

    shapes = [paddle.static.InputSpec([None, None], "int64", name) for name in INPUTS]
    paddle.jit.save(paddle.jit.to_static(model, input_spec=shapes, full_graph=True), str(folder / "model"))
    tokenizer.save_pretrained(str(folder))
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in examples.labels), encoding="utf-8")

    predictor = _predictor(folder)
    difference = np.max([np.abs(_logits(predictor, batch) - logits).max() for batch, logits in zip(batches, expected)])
    job.record(export_difference=float(difference))
    problem = f"The logits of {folder} differ from the trained model's by {difference:.2g}."
    job.guard("reload", None if difference <= TOLERANCE else problem)


def _batch(tokenizer: Any, examples: Encoded, indices: range) -> dict[str, Any]:
    padded = tokenizer.pad([{name: examples[index][name] for name in INPUTS} for index in indices])
    return {name: np.array(padded[name], dtype=np.int64) for name in INPUTS}


def _predictor(folder: Path) -> Any:
    config = inference.Config(str(folder / PROGRAM), str(folder / "model.pdiparams"))
    config.disable_gpu()
    config.disable_glog_info()
    return inference.create_predictor(config)


def _logits(predictor: Any, batch: dict[str, Any]) -> Any:
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(batch[name])
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
