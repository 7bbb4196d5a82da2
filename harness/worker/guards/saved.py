"""The `reload` guard: compares what a save left on disk with the weights that it was given."""

from __future__ import annotations

import functools
import traceback
from pathlib import Path
from typing import Callable, Iterable, Optional

from harness.worker.context import Job
from harness.worker.guards.facts import some
from harness.worker.guards.ledger import Blind, GuardTripped, in_words

# Returns what is wrong with a folder, or raises `Blind`. It must not keep the model alive.
Check = Callable[[Path], Optional[str]]


class Saves:
    """Each folder is read when the job has ended, so that the guard costs it none of its other outputs."""

    def __init__(self, job: Job, wait_for_ranks: Callable[[], None]) -> None:
        self._job, self._wait_for_ranks = job, wait_for_ranks
        self._waiting: dict[Path, tuple[Check, int]] = {}
        if job.guards.is_on("reload"):
            job.guards.could_not_look("reload", Blind("no save was seen"))
            job.at_end.append(self._check_waiting)

    def expect(self, folder: str | Path, check: Check, step: int) -> None:
        self._waiting[Path(folder).absolute()] = check, step

    def forget(self, folder: str | Path) -> None:
        self._waiting.pop(Path(folder).absolute(), None)

    def _check_waiting(self) -> None:
        self._wait_for_ranks()  # another may still be writing
        while self._waiting:
            folder, (check, step) = self._waiting.popitem()
            if problem := self.read(folder, check):
                raise GuardTripped("reload", step, problem)

    def read(self, folder: Path, check: Check) -> str | None:
        try:
            problem = check(folder)
        except Blind as reason:
            self._job.guards.could_not_look("reload", reason)
            return None
        except Exception as error:  # the job is not at fault, and the other ranks wait for this one
            traceback.print_exc()
            self._job.guards.could_not_look("reload", Blind(f"reading the save failed with {in_words(error)}"))
            return None
        self._job.guards.looked("reload")
        return problem and (
            f"{folder} does not load back to what was trained: {problem}. Usual causes: a save under ZeRO-3 or FSDP "
            "that did not gather the weights, a trained layer that an adapter leaves out, a wrapper's prefix in the "
            "names, or a head that is saved as tied."
        )


@functools.lru_cache(maxsize=None)
def saves_of(job: Job, wait_for_ranks: Callable[[], None]) -> Saves:
    """One for all of a job's Trainers, since a later one may save over an earlier one's folder."""
    return Saves(job, wait_for_ranks)


def check_from(make: Callable[[], Check]) -> Check:
    """A model that cannot be read is no reason for its save to fail."""
    try:
        return make()
    except Exception as error:
        traceback.print_exc()
        return blind_check(f"reading the model failed with {in_words(error)}")


def blind_check(reason: str) -> Check:
    def check(_folder: Path) -> None:
        raise Blind(reason)

    return check


def describe(**kinds: Iterable[str]) -> str | None:
    """From the names of the tensors that are missing, different, and so on."""
    return "; ".join(f"{kind}: {names}" for kind, each in kinds.items() if (names := some(each))) or None
