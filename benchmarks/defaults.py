"""The five scenarios' default matrices in one command, which must give the same verdicts each time."""

from collections.abc import Iterator

from benchmarks.measure import Bench, Line

SCENARIOS = ("lora", "xcomposer", "predict", "ernie-pretrain", "ernie-tiny")


def measure(bench: Bench) -> Iterator[Line]:
    bench.harness("matrix", "lora", "ernie-tiny", "variant=default", "precision=fp32", "parallel=single")  # builds
    runs = [bench.harness("matrix", *SCENARIOS) for _ in range(bench.rounds)]
    if len({tuple((cell["id"], cell["verdict"]) for cell in run.cells) for run in runs}) > 1:
        raise RuntimeError("The verdicts differ between rounds.")
    minutes = [run.seconds / 60 for run in runs]
    yield Line("default matrices", minutes, " minutes", at_most=6, note=f"{len(runs[0].cells)} cells.")
