"""Adapters that do not cast their input to their own dtype, like those of the report's vendored peft."""

from __future__ import annotations

import contextlib
from typing import Any

from harness.job import Unsupported

_until_exit = contextlib.ExitStack()


def apply(script: Any) -> None:
    try:
        from peft.helpers import disable_input_dtype_casting
    except ImportError:
        raise Unsupported("This peft casts the adapters' input, and has no switch to turn that off.") from None
    add_adapters = script.add_adapters

    def add_uncasting_adapters(*arguments: Any) -> Any:
        model = add_adapters(*arguments)
        _until_exit.enter_context(disable_input_dtype_casting(model))
        return model

    script.add_adapters = add_uncasting_adapters
