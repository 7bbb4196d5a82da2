"""`ernie-tiny` against its report's settings, in samples for each CPU-second of training on one thread."""

import statistics
from collections.abc import Iterator

from benchmarks._phases import cpu_seconds
from benchmarks.measure import Bench, Line, Ran, ratios

WORK = "ernie-tiny, nano on SIB-200, against batch 8 padded to 128"
STEPS, BATCH_SIZE = 32, 8  # a step's batch is drawn at random from its epoch, so these stand for all 88


def measure(bench: Bench) -> Iterator[Line]:
    if bench.data is None or not (bench.data / "sib200-zh").is_dir():
        yield Line(WORK, [], note="It needs data/sib200-zh in HARNESS_TEST_DATA.")
        return
    train, dev = (bench.data / "sib200-zh" / name for name in ("train.tsv", "dev.tsv"))
    runs: list[Ran] = []

    def job() -> float:
        keys = (f"data.train={train}", f"data.eval={dev}", f"train.max_steps={STEPS}", f"train.batch_size={BATCH_SIZE}")
        runs.append(bench.harness("run", "ernie-tiny", "model.preset=nano", *keys, "export=false", "threads=1"))
        return STEPS * BATCH_SIZE / cpu_seconds(runs[-1], "train")

    def padded() -> float:
        """From the weights and the vocabulary that the job started with."""
        done = bench.baseline("padded_ernie.py", runs[0].out / "base", train, str(STEPS), stack="paddle")
        return float(done["samples"] / done["cpu_seconds"])

    ours, theirs = bench.interleave(job, padded)
    note = f"{statistics.median(ours):.1f} against {statistics.median(theirs):.1f} samples for each CPU-second."
    yield Line(WORK, ratios(ours, theirs), at_least=2, note=note)
