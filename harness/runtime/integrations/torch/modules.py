"""The reaches into modules, and into the operations of their calls."""

from __future__ import annotations

from typing import Any, Callable

from harness.runtime.integrations.torch.dispatch import TorchDispatchMode


def is_replica(module: Any) -> bool:
    """DataParallel calls these in threads of their own, where no call seems to be under way."""
    return bool(vars(module).get("_is_replica"))


class Operations(TorchDispatchMode):
    """Calls `before` with each operation's name."""

    def __init__(self, before: Callable[[str], None]) -> None:
        super().__init__()
        self._before = before

    def __torch_dispatch__(self, operation: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self._before(operation._schema.name)
        return operation(*arguments, **(keywords or {}))
