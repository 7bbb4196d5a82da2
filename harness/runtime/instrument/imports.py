"""Waits for a job to import a library, so that one which it does not use is neither needed nor loaded."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

from harness.runtime.instrument import importlib_private as imports

_waiting: dict[str, list[Callable[[], object]]] = {}
_whole: set[str] = set()  # Python counts them as running until our actions have returned


def when_imported(name: str, action: Callable[[], object]) -> None:
    """Calls `action` once that module has run: at once, if it has already."""
    module = sys.modules.get(name)
    if module and (name in _whole or not (name in _waiting or imports.is_running(module))):
        action()
        return
    if module and name not in _waiting:  # it is importing the library that brought us here
        imports.when_ended(module, lambda: _act(name) if name in sys.modules else None)
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _act(name: str) -> None:
    _whole.add(name)
    for action in _waiting.pop(name, []):
        action()


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.remove(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._usual
        self._usual.exec_module(module)
        _act(module.__spec__.name)


_FINDER = _Finder()
