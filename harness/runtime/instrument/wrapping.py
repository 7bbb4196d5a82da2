"""Puts a function around one that has no hook."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any, Callable


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is given the usual function, and then the call's own arguments. The signature stays as it was."""
    usual = getattr(owner, name)

    @functools.wraps(usual)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(usual, *arguments, **keywords)

    setattr(owner, name, wrapped)


def bound(usual: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> inspect.BoundArguments:
    """Arguments that do not fit are refused by the function itself, in the words that a plain launch would show."""
    with contextlib.suppress(TypeError):
        return inspect.signature(usual).bind(*arguments, **keywords)
    usual(*arguments, **keywords)
    return inspect.signature(usual).bind(*arguments, **keywords)


def around_classmethod(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is given the usual function unbound, and then the subclass through which it was called."""
    setattr(owner, name, staticmethod(getattr(owner, name).__func__))
    around(owner, name, wrapper)
    setattr(owner, name, classmethod(getattr(owner, name)))
