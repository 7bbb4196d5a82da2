"""The commands that run nothing."""

from collections.abc import Iterator

from benchmarks.measure import Bench, Line


def measure(bench: Bench) -> Iterator[Line]:
    for command in ("--help", "list", "matrix --dry-run"):
        # The first call composes the configs, as a first import compiles.
        _, *runs = (bench.harness(*command.split(), writes=False) for _ in range(1 + 3 * bench.rounds))
        yield Line(f"harness {command}", [run.seconds for run in runs], " s", at_most=0.7)
