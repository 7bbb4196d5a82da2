"""The `reload` guard: compares what a save left on disk with the weights that it was given."""

from __future__ import annotations

from pathlib import Path

from harness.guards.ledger import Ledger
from harness.guards.old.base import CannotCheck, Problem, some
from harness.runtime.instrument.boundary import caught
from harness.runtime.watch.saves import NOT_IN_BASE, Check, UnreadableSave

OTHERS = ["reload"]


class Saves:
    """Each folder is read when the job has ended, so that the guard costs it none of its other outputs."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: dict[Path, tuple[Check, int, str | None]] = {}

    def expect(self, folder: str | Path, check: Check, step: int, where: str | None) -> None:
        self._waiting[Path(folder).absolute()] = check, step, where

    def forget(self, folder: str | Path) -> None:
        self._waiting.pop(Path(folder).absolute(), None)

    def check_waiting(self) -> None:
        while self._waiting:
            folder, (check, step, where) = self._waiting.popitem()
            if problem := self.read(folder, check):
                self._ledger.looked("reload", problem, step, where)

    def read(self, folder: Path, check: Check) -> Problem | None:
        try:
            faults = check(folder)
        except UnreadableSave as reason:
            self._ledger.could_not_look("reload", CannotCheck(str(reason)))
            return None
        except Exception as error:  # the job is not at fault, and the other ranks wait for this one
            why = caught(error, "reload")
            self._ledger.could_not_look("reload", CannotCheck(f"reading the save failed with {why}"))
            return None
        self._ledger.looked("reload")
        described = "; ".join(f"{kind}: {some(names)}" for kind, names in faults.items() if names)
        if not described:
            return None
        if faults.get(NOT_IN_BASE):
            return Problem(
                f"{folder} loads back as another model: {described}. The base's checkpoint lacks those weights, so "
                "from_pretrained draws them at random each time. Add their layers to modules_to_save."
            )
        return Problem(
            f"{folder} does not load back to what was trained: {described}. Usual causes: a save under ZeRO-3 or FSDP "
            "that did not gather the weights, a trained layer that an adapter leaves out, a wrapper's prefix in the "
            "names, or a head that is saved as tied."
        )
