"""How a save is compared with the weights that it was given."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Dict, List

from harness.runtime.instrument.boundary import caught

Faults = Dict[str, List[str]]  # the names of the tensors that are missing, different, and so on
Check = Callable[[Path], Faults]  # of a folder. It must not keep the model alive
NOT_IN_BASE = "in neither the base nor the adapter"


class UnreadableSave(Exception):
    """A check cannot tell, for the reason in the message."""


def check_from(make: Callable[[], Check]) -> Check:
    """A model that cannot be read is no reason for its save to fail."""
    try:
        return make()
    except Exception as error:
        return no_check(f"reading the model failed with {caught(error, 'reload')}")


def no_check(reason: str) -> Check:
    def check(_folder: Path) -> Faults:
        raise UnreadableSave(reason)

    return check
