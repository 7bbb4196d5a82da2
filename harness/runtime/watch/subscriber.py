"""The base of guards, and of the trackers that turn some events into others for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from harness.runtime.instrument.boundary import Boundary

if TYPE_CHECKING:
    from harness.runtime.watch.activity import Activity


class Subscriber:
    """One is made for the whole job, and gets the events that its `@on` methods name. After an error it gets none."""

    # The trackers whose events it handles. Each is made once, and only if a guard that is on needs it.
    needs: ClassVar[tuple[type[Subscriber], ...]] = ()

    def __init__(self, activity: Activity, boundary: Boundary) -> None:
        self.activity, self.boundary = activity, boundary
        self.begin()

    def begin(self) -> None:
        """Sets up its state. A tracker may follow a library's functions here, through `self.boundary`."""
