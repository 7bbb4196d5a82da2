"""Why a cell's ranks did not finish: the first cause, and not what followed from it."""

import re
import signal
from dataclasses import replace

from harness.controller.runner import folders, frames
from harness.controller.runner.history import History
from harness.protocol import events
from harness.protocol.places import is_library, place
from harness.protocol.results import Failure, Kind
from harness.protocol.spec import launcher_log

_END_BYTES = 1_000_000
_NATIVE_COMPLAINT = re.compile(
    r"^(?:\*\*\* .+ \*\*\*|double free.*|corrupted .+|(?:free|malloc|realloc|munmap_chunk)\(\): .+|  what\(\): .+"
    r"|OMP: Error.+)$",
    re.M,
)
_FATAL = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}


def first_cause(ranks: list[History]) -> Failure | None:
    """When one rank fails, the others fail on its closed connection, or are ended. Those failures are not the cause."""
    # A rank that dies is reaped a moment after the others notice, so the order in time would mislead.
    for rank in ranks:
        if not rank.last(events.Failure) and (death := _death(rank)):
            name, message = death
            return _failure(rank, "crash", name, message + _last_words(rank), frames.from_dump(rank.dump))
    vanished = [rank for rank in ranks if rank.is_attached and not rank.has_last_word]
    if raised := [(event, rank) for rank in ranks if (event := rank.last(events.Failure))]:
        event, rank = min(raised, key=lambda pair: pair[0].time)
        if not (vanished and re.search(r"(closed|reset) by peer|terminated with signal", event.message)):
            return _failure(rank, event.kind, event.type, event.message, frames.from_traceback(event.traceback))
    if hung := [(hang, rank) for rank in ranks if (hang := rank.last(events.Hang))]:
        places = "; ".join(f"rank {rank.rank} at {_innermost(rank)}" for _, rank in hung)
        stacks = tuple(frame for _, rank in hung for frame in frames.from_dump(rank.dump))
        hang, rank = hung[0]
        failure = _failure(rank, "hang", "hang", f"No progress for {hang.seconds:.0f} s: {places}", stacks)
        return replace(failure, where=_where(rank, _main_thread(rank)))
    for rank in vanished:
        message = f"Rank {rank.rank} was killed. The system does that when memory runs out, and so does a scheduler."
        return _failure(rank, "crash", "ended", message, ())
    for rank in ranks:
        if not (rank.is_attached or rank.last(events.Exit)):
            message = f"Rank {rank.rank} was ended from outside. {last_lines(rank)}"
            return _failure(rank, "crash", "ended", message, ())
    return None


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def last_lines(rank: History) -> str:
    """Of its launcher."""
    return " ".join(folders.end_of(launcher_log(rank.log.parent), _END_BYTES).strip().splitlines()[-3:])


def _failure(rank: History, kind: Kind, name: str, message: str, stack: tuple[str, ...]) -> Failure:
    step = rank.steps_done + 1 if rank.phase == "train" else None
    return Failure(kind, name, message, stack, rank.phase, step, rank.rank, _where(rank, stack))


def _is_own(rank: History, frame: str) -> bool:
    script = rank.last(events.Script)
    return not is_library(frames.file_and_line(frame)[0], [script.package] if script and script.package else [])


def _where(rank: History, stack: tuple[str, ...]) -> str | None:
    return next((place(*frames.file_and_line(frame)) for frame in reversed(stack) if _is_own(rank, frame)), None)


def _death(rank: History) -> tuple[str, str] | None:
    end = rank.last(events.Exit)
    if rank.is_attached:  # nobody of ours has reaped it, but it said so as it died
        name = next((name for words, name in _FATAL.items() if f"Fatal Python error: {words}" in rank.dump), None)
        return (name, f"Rank {rank.rank} died of {name}.") if name else None
    if end and end.status < 0:
        name = signal_name(-end.status)
        hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
        return name, f"Rank {rank.rank} died of {name}.{hint}"
    has_finished = rank.last(events.Finished) and rank.last(events.InterpreterExit)
    if end and (end.status or not has_finished) and not rank.last(events.Unsupported):
        return "exit", f"Rank {rank.rank} left with status {end.status}, and not through a normal interpreter exit."
    return None


def _last_words(rank: History) -> str:
    """What the C library or the C++ runtime said before it aborted. An old glibc prints a memory map after that."""
    said = _NATIVE_COMPLAINT.findall(folders.end_of(rank.log, _END_BYTES))
    return f" {said[-1].strip()}" if said else ""


def _main_thread(rank: History) -> tuple[str, ...]:
    return frames.from_dump(rank.dump.strip().rpartition("\n\n")[2])


def _innermost(rank: History) -> str:
    """The job's own line, and what that has called."""
    main_thread = _main_thread(rank)
    if not main_thread:
        return "an unknown place"
    own = next((each for each in reversed(main_thread) if _is_own(rank, each)), main_thread[-1])
    return own if own == main_thread[-1] else f"{own}, inside {main_thread[-1].rpartition('/')[2]}"
