"""The only frames of ours that lie between a job and its library. They are meant not to be noticed.

- A warning names its caller's line, and is filtered by that. `warnings` and `logging` pass over a frame only if its
  file's name holds "importlib" and "_bootstrap", which is why this file is so named.
- torch.compile finds nothing in them to trace, and never compiles what they call of ours.
- They take themselves out of a traceback, where Python allows that.
"""

from __future__ import annotations

import functools
import threading
from types import CodeType, FrameType
from typing import Any, Callable, Dict, Optional, Tuple, TypeVar

Result = TypeVar("Result")
Function = Callable[..., object]
Arguments = Tuple[Any, ...]
Keywords = Dict[str, Any]
End = Callable[[Any, Optional[BaseException]], object]  # is given what the call returned, or what it raised
Begin = Callable[[Arguments, Keywords], Tuple[Optional[End], Arguments, Keywords]]


def _is_compiling() -> bool:
    return False


def _set_evaluator(_evaluator: object, /) -> object:
    return None


def hide_from_compiler(
    is_compiling: Callable[[], bool], set_evaluator: Callable[[object], object], skip: Callable[[CodeType], None]
) -> None:
    """Once torch is there, and before it has compiled anything."""
    global _is_compiling, _set_evaluator
    _is_compiling, _set_evaluator = is_compiling, set_evaluator
    for function in (
        uncompiled,
        wrapped(print, lambda *given: (None, *given), Gate())[0],
        as_hook(print),
        as_tracer(print),
    ):
        skip(function.__code__)


def uncompiled(function: Callable[..., Result], /, *arguments: object, **keywords: object) -> Result:
    evaluator = _set_evaluator(None)
    try:
        return function(*arguments, **keywords)
    finally:
        _set_evaluator(evaluator)


class Gate:
    """While it is closed, a wrapper only passes the call on."""

    is_open = False


class ThreadGate(Gate, threading.local):
    is_open = True


def wrapped(original: Function, begin: Begin, gate: Gate) -> tuple[Function, Callable[[Function], None]]:
    """The wrapper, and a function that sets what it calls.

    Whatever `begin` does, that call is made once, and the job gets what it returns or raises.
    """
    call = original

    @functools.wraps(original)
    def wrapper(*arguments: object, **keywords: object) -> object:
        end = None
        if _is_compiling():
            return call(*arguments, **keywords)
        if gate.is_open:
            end, arguments, keywords = uncompiled(begin, arguments, keywords)
        try:
            returned = call(*arguments, **keywords)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if end:
                uncompiled(end, None, error)
            raise
        if end:
            uncompiled(end, returned, None)
        return returned

    def set_call(function: Function) -> None:
        nonlocal call
        call = function

    return wrapper, set_call


def replaced(usual: Function, replacement: Function) -> Function:
    @functools.wraps(usual)
    def call(*arguments: object, **keywords: object) -> object:
        return replacement(usual, *arguments, **keywords)

    return call


def as_hook(function: Callable[..., object]) -> Callable[..., None]:
    """For a library's own list of hooks. It returns nothing, since that could replace an argument."""

    def hook(*arguments: object) -> None:
        if not _is_compiling():
            uncompiled(function, *arguments)

    return hook


def as_tracer(on_error: Callable[..., object]) -> Callable[[FrameType, str, Any], Any]:
    """For a frame's `f_trace`. `on_error` is given the frame, and the class, value and traceback of each error."""

    def tracer(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            uncompiled(on_error, frame, *argument)
        return tracer

    return tracer
