"""The reaches into the nodes of torch's graph, which say what they keep only under private names."""

from __future__ import annotations

from typing import Any


def saved(node: Any, name: str) -> Any:
    """None if it is not kept. Reading a tensor that was saved through a hook could make checkpointing recompute it."""
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None):
        return None
    return _signed(getattr(node, f"_saved_{name}", None))


def shape(node: Any) -> tuple[int, ...] | None:
    """Of what its operation returned. Older releases do not say."""
    described: Any = getattr(node, "_input_metadata", ())
    return tuple(described[0].shape) if len(described) == 1 and not described[0].is_nested_tensor else None


def _signed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_signed, value))
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value
