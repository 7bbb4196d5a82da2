"""Keeps one layer of each kind that a config describes, and renumbers whatever counts or names layers."""

from __future__ import annotations

import re
from typing import Any, Dict, Sequence

Values = Dict[str, Any]

DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth", "encoder_layers", "num_blocks")
_FURTHER_STACKS = re.compile(r"(num_)?(de|en)coder_(num_hidden_)?layers|num_global_layers")
# These count the layers of one kind, which come first or last.
_LEADING = ("first_k_dense_replace", "num_dense_layers", "n_dense_layers", "moe_layer_start_index", "max_window_layers")
_TRAILING = ("num_kv_shared_layers",)
_PERIOD = re.compile(r"_(period|interval|every_n_layers|layer_freq|layer_step|sparse_step|window_pattern)$")
_NAMES_LAYERS = re.compile(r"(layers|indexes|indices|idxs?|layer_ids|layers_enum)$")
_EACH_COUNTS = ("intermediate_layers_indices", "deepstack_visual_indexes")  # their outputs are joined
_NEVER_BY_LAYER = re.compile(r"token|conv_|tdnn_|_factor$|section|architectures|_out_|stage_names|multipliers")
_LONGEST_PERIOD = 8
_MOST_KINDS = 4  # a list with more values than this is a schedule


def depth_of(values: Values) -> int:
    found = (values[key] for key in DEPTHS if type(values.get(key)) is int)
    return next(found, len(values.get("layers_block_type") or ()))


def cut(values: Values, overrides: dict[int, Any]) -> list[int]:
    """`overrides` are the settings that single layers have. Returns the real numbers of the layers that stay."""
    depth = depth_of(values)
    kept = _chosen(values, depth, overrides) if depth > 2 else list(range(depth))
    for key, value in values.items():
        if type(value) is int and not (key in DEPTHS and value == depth) and _FURTHER_STACKS.fullmatch(key):
            values[key] = min(value, 2)
        elif key == "depths" and isinstance(value, (list, tuple)) and all(type(each) is int for each in value):
            values[key] = [min(each, 2) for each in value]
        elif key == "vision_feature_layer" and value is not None:
            values[key] = _within_two(value)
    if len(kept) < depth and "depths" not in values:
        values.update({key: _renumbered(key, value, depth, kept) for key, value in values.items()})
        if "attention_types" in values and "attention_layers" in values:  # GPT-Neo derives the second again
            values["attention_types"] = [[list(values["attention_layers"]), 1]]
        return kept
    return list(range(depth))


def _chosen(values: Values, depth: int, overrides: dict[int, Any]) -> list[int]:
    traits: list[Sequence[Any]] = [[overrides.get(layer) for layer in range(depth)]]
    kept = {0}
    for key, value in values.items():
        if _is_by_layer(key, value, depth):
            traits += [value] if len(set(map(repr, value))) <= _MOST_KINDS else []
        elif _names_layers(key, value, depth):
            traits.append([layer in value for layer in range(depth)])
            kept.update(value if key in _EACH_COUNTS else ())
        elif type(value) is int and key in (*_LEADING, *_TRAILING):
            if key != "max_window_layers" or values.get("use_sliding_window"):
                traits.append([layer < (value if key in _LEADING else depth - value) for layer in range(depth)])
        elif type(value) is int and _PERIOD.search(key) and value <= _LONGEST_PERIOD:
            kept.update(range(min(value, depth)))  # the model counts by itself, so one whole period stays
    kinds = [repr(each) for each in zip(*traits)]
    kept.update(map(kinds.index, kinds))
    if len(kept) < 2 or kinds[max(kept)] != kinds[-1]:  # some models insist on the kind of their last layer
        kept.add(depth - 1)
    return sorted(kept)


def _is_by_layer(key: str, value: Any, depth: int) -> bool:
    is_sequence = isinstance(value, (list, tuple)) or (isinstance(value, str) and key.endswith("_pattern"))
    return is_sequence and len(value) == depth and list(value) != list(range(depth)) and not _NEVER_BY_LAYER.search(key)


def _names_layers(key: str, value: Any, depth: int) -> bool:
    return (
        isinstance(value, (list, tuple))
        and bool(_NAMES_LAYERS.search(key))
        and not _NEVER_BY_LAYER.search(key)
        and all(type(each) is int and 0 <= each < depth for each in value)
    )


def _renumbered(key: str, value: Any, depth: int, kept: list[int]) -> Any:
    if _is_by_layer(key, value, depth):
        chosen = [value[layer] for layer in kept]
        return "".join(chosen) if isinstance(value, str) else type(value)(chosen)
    if _names_layers(key, value, depth):
        return type(value)(kept.index(layer) for layer in value if layer in kept)
    if type(value) is not int:
        return value
    if key in DEPTHS and value == depth:
        return len(kept)
    if key in _LEADING:
        return sum(layer < value for layer in kept)
    if key in _TRAILING:
        return sum(layer >= depth - value for layer in kept)
    return sum(layer <= value for layer in kept) - 1 if key == "moe_layer_end_index" and value > 0 else value


def _within_two(layer: Any) -> Any:
    """Of the layers of a vision tower, which has two at least."""
    return [_within_two(each) for each in layer] if isinstance(layer, (list, tuple)) else max(-2, min(layer, 2))
