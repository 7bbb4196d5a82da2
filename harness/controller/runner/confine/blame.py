"""A failure that the confinement caused says nothing of the job, so its cell is `unsupported`."""

import errno
import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.controller.matrix.outcomes import Outcome
from harness.controller.runner import frames
from harness.protocol import events
from harness.protocol.places import is_library
from harness.protocol.results import Failure
from harness.protocol.stream import EventReader

_WRITABLE = "script.writable lets it really write there."
_REFUSALS = {
    errno.EOVERFLOW: "a large file of another owner or group cannot be changed in a confinement. "
    "For a file of yours, run under its group with `sg GROUP`.",
    errno.EROFS: f"that place is read-only in a confinement. {_WRITABLE}",
    errno.EXDEV: f"a confinement cannot link across its mounts, or rename a folder of yours. {_WRITABLE}",
    errno.EBUSY: f"a confinement cannot remove that folder. {_WRITABLE}",
}
# What the user's own line raises when it reads an empty answer, or finds none.
_OF_AN_ANSWER = re.compile(r"(Key|Index|Timeout|EOF|BrokenPipe|Connection\w*)Error")
_FRAMEWORK = re.compile(r"/(torch|paddle|numpy)/")
_SECONDS = 10.0  # between a client's last attempt and its error


class Unanswered(NamedTuple):
    time: float
    request: Hashable  # the same where the job repeats it
    reason: str


def without_ours(outcome: Outcome, held: Sequence[Unanswered], logs: Path) -> Outcome:
    failure = outcome.failure
    if not failure or failure.kind == "guard":
        return outcome
    reason = next((words for number, words in _REFUSALS.items() if os.strerror(number) in failure.message), None)
    if not reason and held and _could_follow_an_answer(failure) and (last := _unanswered(failure, held, logs)):
        reason = f"it needs an answer that it did not get. {last.reason}"
    if not reason:
        return outcome
    return replace(outcome, failure=None, unsupported=f"The job could not finish: {reason} It ended with {failure}")


def _could_follow_an_answer(failure: Failure) -> bool:
    if failure.kind == "crash":
        return failure.type == "exit"
    file = frames.file_and_line(failure.frames[-1])[0] if failure.frames else ""
    if is_library(file):
        return not _FRAMEWORK.search(file)
    return failure.kind == "hang" or bool(_OF_AN_ANSWER.fullmatch(failure.type))


def _unanswered(failure: Failure, held: Sequence[Unanswered], logs: Path) -> Unanswered | None:
    """The last request, unless the job has trained on since it first had to do without that answer."""
    told = [event for file in logs.glob("*.events.jsonl") for event in EventReader(file).new()]
    ends = (events.Failure, events.Hang, events.CommandExit, events.Exit)
    end = min((event.time for event in told if isinstance(event, ends)), default=0.0)
    before = sorted((each for each in held if each.time <= end), key=lambda each: each.time)
    if not before or (failure.kind != "hang" and end - before[-1].time > _SECONDS):
        return None
    first = next(each for each in before if each.request == before[-1].request)
    has_trained_on = any(isinstance(event, events.Step) and event.time > first.time for event in told)
    return None if has_trained_on else before[-1]
