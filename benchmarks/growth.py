"""Time and memory at ten times the corpus, the cells and the log."""

import functools
import json
from collections.abc import Iterator

from benchmarks._texts import write_corpus
from benchmarks.measure import Bench, Line, Ran, ratios

TIME, MEMORY = 11, 1.1
# A job with no Trainer, so that the harness's own work is all that is measured.
_JOB = """
import sys, torch
from harness.job.torch import observe

def main(job):
    model = torch.nn.Linear(1, 1)
    with observe(job, model):
        model(torch.ones(1))
    for _ in range(job.config.megabytes * 100):
        sys.stdout.write("x" * 9999 + "\\n")
"""


def measure(bench: Bench) -> Iterator[Line]:
    yield from _corpus(bench)
    scenario = {"format": 1, "summary": "Nothing", "framework": "torch", "config": {"megabytes": 0}}
    (folder := bench.folder / "scenarios/idle").mkdir(parents=True)
    (folder / "scenario.yaml").write_text(json.dumps(scenario))
    (folder / "job.py").write_text(_JOB)
    small, large = _both(bench, ["matrix", "idle", "--repeat=20"], ["matrix", "idle", "--repeat=200"])
    # The first cell waits for the imports, which would hide the growth.
    spans = ([run.seconds - run.cells[0]["seconds"] for run in runs] for runs in (large, small))
    yield Line("200 cells against 20, time", ratios(*spans), at_most=TIME)
    yield from _many_cells(bench, large[0])
    small, large = _both(bench, ["matrix", "idle", "megabytes=100"], ["matrix", "idle", "megabytes=1000"])
    memory = ratios([run.controller_mb for run in large], [run.controller_mb for run in small])
    yield Line("a log of 1 GB against 100 MB, the controller's memory", memory, at_most=MEMORY)


def _corpus(bench: Bench) -> Iterator[Line]:
    files = [write_corpus(bench.folder / f"{size}.txt", size * 10**6) for size in (20, 200)]
    small, large = _both(
        bench, *(["run", "lora", f"data.train={file}", "train.max_steps=6", "data.holdout=0"] for file in files)
    )
    spans = ([run.seconds for run in runs] for runs in (large, small))
    yield Line("200 MB of corpus against 20, time", ratios(*spans), at_most=TIME)
    memory = ratios(*([run.cells[0]["peak_memory_mb"] for run in runs] for runs in (large, small)))
    yield Line("200 MB of corpus against 20, memory", memory, at_most=MEMORY)


def _many_cells(bench: Bench, run: Ran) -> Iterator[Line]:
    """Each has a config of its own. The report is of one real cell's record, under 10,000 names."""
    images = ",".join(f"oci:image{number}" for number in range(10_000 // 20))
    axes = [f"image={images}", "precision=fp32,fp16,bf16", "parallel=single,dp,ddp,fsdp,zero1,zero2,zero3"]
    planned = [bench.harness("matrix", "lora", *axes, "--dry-run", writes=False) for _ in range(bench.rounds)]
    yield Line("planning 10,500 cells", [each.seconds for each in planned], " s")
    first = run.cells[0]
    cells = [first | {"id": f"{first['id']}.{number}", "image": f"oci:image{number}"} for number in range(10_000)]
    (run.out / "results.json").write_text(json.dumps({"format": 1, "cells": cells}))
    reported = [bench.harness("report", run.out, writes=False) for _ in range(bench.rounds)]
    yield Line("reporting 10,000 cells", [each.seconds for each in reported], " s")


def _both(bench: Bench, *commands: list[str]) -> list[list[Ran]]:
    return bench.interleave(*(functools.partial(bench.harness, *command) for command in commands))
