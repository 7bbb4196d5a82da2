"""Leaves with os._exit(0) once the work is done, so that the interpreter never frees its memory."""

from __future__ import annotations

import os
from typing import Any


def apply(script: Any) -> None:
    main = script.main

    def main_then_leave(job: Any) -> None:
        main(job)
        os._exit(0)

    script.main = main_then_leave
