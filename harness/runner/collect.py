"""Turns what a cell's ranks wrote into an outcome."""

import re
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.matrix import agreement
from harness.matrix.outcomes import Failure, Kind, Outcome
from harness.runner import folders, frames
from harness.worker.events import Event, EventReader
from harness.worker.order import events_file, launcher_log, log_file, stacks_file

_CURVES = ("loss", "grad_norm", "learning_rate")
_END_BYTES = 1_000_000
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3[.\d]*/|/stacks/pins-|/harness/worker/|/worker\.py:|^<")
_NATIVE_COMPLAINT = re.compile(
    r"^(?:\*\*\* .+ \*\*\*|double free.*|corrupted .+|(?:free|malloc|realloc|munmap_chunk)\(\): .+|  what\(\): .+)$",
    re.M,
)


@dataclass
class _Rank:
    """One rank's events, folded."""

    number: int
    last: dict[str, Event] = field(default_factory=dict)  # of each kind, in the latest attempt
    phase: str = "setup"
    trains: bool = False
    steps_done: int = 0
    observed: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    steps: dict[int, Event] = field(default_factory=dict)
    guards: dict[str, str] = field(default_factory=dict)
    start: list[float] = field(default_factory=list)
    samples: dict[int, Event] = field(default_factory=dict)

    def read(self, logs: Path) -> None:
        self.last, self.phase = {}, "setup"
        for event in EventReader(events_file(logs, self.number)).new():
            kind = event["event"]
            fields = {key: value for key, value in event.items() if key not in ("event", "time")}
            self.last[kind] = event
            if kind == "phase":
                self.phase = event["name"]
                self.trains |= self.phase == "train"
            elif kind == "progress" and self.phase == "train" and event["done"] is not None:
                self.steps_done = event["done"]
            elif kind == "observed":
                self.observed |= fields
            elif kind == "metrics":
                self.metrics |= fields
            elif kind == "step":
                self.steps[event["step"]] = fields
            elif kind == "guard":
                self.guards[event["name"]] = event["state"]
            elif kind == "start_weights":
                self.start, self.samples = event["values"], {}
            elif kind == "samples" and event["step"] <= agreement.STEPS:
                self.samples[event["step"]] = event
            elif kind == "train_from":  # the steps after the checkpoint are done again
                self.steps = {step: values for step, values in self.steps.items() if step <= event["step"]}

    @property
    def basis(self) -> dict[str, Any]:
        firsts = list(self.samples.values()) if 1 in self.samples else []
        return {
            "trains": self.trains,
            "start": self.start,
            "samples": [each["checksum"] if each["whole"] else None for each in firsts],
            "chance": next((each["chance"] for each in firsts if each["chance"]), None),
        }

    def failure(self, kind: Kind, name: str, message: str, stack: tuple[str, ...], step: int | None = None) -> Failure:
        if step is None and self.phase == "train":
            step = self.steps_done + 1
        return Failure(kind, name, message, stack, self.phase, step, self.number)


def collect(logs: Path, processes: int, seen_out: bool) -> Outcome:
    """`seen_out` says that the keeper was there to the end."""
    ranks = [_Rank(number) for number in range(processes)]
    for attempt in [*folders.earlier_attempts(logs), logs]:
        for rank in ranks:
            rank.read(attempt)
    steps = ranks[0].steps
    curves = {name: [values.get(name) for values in steps.values()] for name in _CURVES}
    skipped = [step for step, values in steps.items() if values.get("skipped")]
    unsupported = next((rank.last["unsupported"]["reason"] for rank in ranks if "unsupported" in rank.last), None)
    error = None
    if not any("start" in rank.last for rank in ranks):
        error = f"No rank started. {_last_lines(launcher_log(logs))}"
    elif not seen_out:
        error = f"The process that watches the cell ended before it. {_last_lines(launcher_log(logs))}"
    memory = [rank.last["exit"]["peak_memory_mb"] for rank in ranks if "exit" in rank.last]
    return Outcome(
        failure=None if unsupported or error else _first_cause(ranks, logs),
        unsupported=unsupported,
        error=error,
        observed=tuple(rank.observed for rank in ranks),
        metrics={**curves, "step": list(steps), "skipped_steps": skipped, **ranks[0].metrics},
        peak_memory_mb=max(memory, default=None),
        guards=ranks[0].guards,
        basis=ranks[0].basis,
    )


def _first_cause(ranks: list[_Rank], logs: Path) -> Failure | None:
    """When one rank fails, the others fail on its closed connection, or are ended. Those failures are not the cause."""
    # A rank that dies is reaped a moment after the others notice, so the order in time would mislead.
    for rank in ranks:
        if "exit" in rank.last and "failure" not in rank.last and (death := _death(rank)):
            name, message = death
            return rank.failure("crash", name, message + _last_words(logs, rank.number), _dumped(logs, rank))
    if raised := [rank for rank in ranks if "failure" in rank.last]:
        rank = min(raised, key=lambda each: each.last["failure"]["time"])
        event = rank.last["failure"]
        stack = frames.from_traceback(event["traceback"])
        return rank.failure(event["kind"], event["type"], event["message"], stack, event.get("step"))
    if hung := [rank for rank in ranks if "hang" in rank.last]:
        stacks = {rank.number: _dumped(logs, rank) for rank in hung}
        places = "; ".join(f"rank {number} at {_innermost(logs, number)}" for number in stacks)
        message = f"No progress for {hung[0].last['hang']['seconds']:.0f} s: {places}"
        return hung[0].failure("hang", "hang", message, tuple(frame for stack in stacks.values() for frame in stack))
    for rank in ranks:
        if "exit" not in rank.last:
            message = f"Rank {rank.number} was ended from outside. {_last_lines(launcher_log(logs))}"
            return rank.failure("crash", "ended", message, ())
    return None


def _death(rank: _Rank) -> tuple[str, str] | None:
    status = rank.last["exit"]["status"]
    if status < 0:
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
        return name, f"Rank {rank.number} died of {name}.{hint}"
    if status or not {"finished", "interpreter_exit"} <= rank.last.keys():
        return "exit", f"Rank {rank.number} left with status {status}, and not through a normal interpreter exit."
    return None


def _last_words(logs: Path, rank: int) -> str:
    """What the C library or the C++ runtime said before it aborted. An old glibc prints a memory map after that."""
    said = _NATIVE_COMPLAINT.findall(folders.end_of(log_file(logs, rank), _END_BYTES))
    return f" {said[-1].strip()}" if said else ""


def _dump(logs: Path, rank: int) -> str:
    path = stacks_file(logs, rank)
    return path.read_text(errors="replace") if path.exists() else ""


def _dumped(logs: Path, rank: _Rank) -> tuple[str, ...]:
    return frames.from_dump(_dump(logs, rank.number))


def _innermost(logs: Path, rank: int) -> str:
    """The job's own line, and what that has called."""
    main_thread = frames.from_dump(_dump(logs, rank).strip().rpartition("\n\n")[2])
    if not main_thread:
        return "an unknown place"
    own = next((frame for frame in reversed(main_thread) if not _LIBRARY.search(frame)), main_thread[-1])
    return own if own == main_thread[-1] else f"{own}, inside {main_thread[-1].rpartition('/')[2]}"


def _last_lines(path: Path) -> str:
    return " ".join(folders.end_of(path, _END_BYTES).strip().splitlines()[-3:])
