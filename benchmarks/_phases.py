"""The CPU time of one part of a job, from its events."""

import itertools

from benchmarks.measure import Ran


def cpu_seconds(ran: Ran, phase: str) -> float:
    """All that the main rank spent in `phase`, guards and events included."""
    spans = itertools.pairwise(ran.events("phase"))
    return float(sum(end["cpu"] - start["cpu"] for start, end in spans if start["name"] == phase))
