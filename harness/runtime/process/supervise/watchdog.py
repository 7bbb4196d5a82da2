"""Decides when a silent job has hung. CPU use says nothing: a hung reader may spin, and a healthy rank may wait."""

from __future__ import annotations

from harness.protocol.events import Event, Phase, Start

# A job that has shown how slow it is gets this many times its longest silence.
PATIENCE = 10
WORKING_PHASES = ("train", "evaluate", "predict")


class Watchdog:
    def __init__(self, seconds: float, setup_seconds: float, now: float) -> None:
        self._seconds, self._setup_seconds = seconds, setup_seconds
        self._phases: dict[int, str] = {}
        self._last_event = now
        self._longest_silence = 0.0

    def notice(self, rank: int, event: Event, now: float) -> None:
        if self._working():
            self._longest_silence = max(self._longest_silence, now - self._last_event)
        self._last_event = now
        if isinstance(event, (Start, Phase)):
            self._phases[rank] = event.name if isinstance(event, Phase) else "setup"

    def hung_for(self, now: float) -> float | None:
        """The length of the silence, once it is too long. A limit of 0 never runs out."""
        limit = self._seconds if self._working() else self._setup_seconds
        silence = now - self._last_event
        return silence if limit and silence > max(limit, PATIENCE * self._longest_silence) else None

    def _working(self) -> bool:
        """One rank that is still loading or saving keeps the others waiting."""
        phases = set(self._phases.values()) - {"exit"}
        return bool(phases) and phases <= set(WORKING_PHASES)
