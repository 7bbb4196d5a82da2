"""One library often builds another's objects, and has then settled their settings itself."""

from __future__ import annotations

import sys
import traceback


def is_called_by(*packages: str) -> bool:
    """Whether the nearest caller outside the harness is of one of these."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name for name in names if not name.startswith("harness.")), "").partition(".")[0] in packages
