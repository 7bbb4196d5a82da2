"""Narrows the layers that a config describes. Vocabularies, positions, patches and the count of experts stay."""

from __future__ import annotations

import re
from typing import Any, Collection

from harness.runtime.emulate.tiny.depth import Values

WIDTH = 64
_HEADS = 4

_WIDTHS = ("hidden_size", "d_model", "n_embd", "n_embed", "dim", "embed_dim", "emb_dim")
_OTHER_WIDTH = re.compile(
    r"hidden_(size|dim)|intermediate_(size|dim)|ffn_dim|(^|_)d?_?ff$|ff_dim|[nd]_inner|d_model|d_ssm|lru_width|lora_rank"
    r"|embed(ding)?_(size|dim)|output_dim|proj_dim|input_dim"
)
_HEAD_COUNT = re.compile(r"(num_|n_|(de|en)coder_(num_)?)(attention_)?heads?")
_KEY_HEAD_COUNT = re.compile(r"(num|n)_((de|en)coder_|global_)?(key_value|kv)_heads|kv_n_heads|multi_query_group_num")
_HEAD_SIZES = ("head_dim", "d_kv", "kv_channels", "d_head", "attention_head_dim")
_STATE_SPACE_HEADS = (
    ("mamba_n_heads", "mamba_d_head"),
    ("mamba_num_heads", "mamba_head_dim"),
    ("n_mamba_heads", "mamba_headdim"),
)


def width_of(values: Values) -> int:
    """0 for a model in stages, such as a ResNet or a Swin, whose widths are small and tied to each other."""
    if "depths" in values or "hidden_sizes" in values:
        return 0
    return next((values[key] for key in _WIDTHS if type(values.get(key)) is int), 0)


def narrow(values: Values, all_widths: Collection[int], outer_width: int = 0) -> None:
    """`all_widths` are those of the whole model's parts. Where one part names another's, both still agree."""
    if "depths" in values or "hidden_sizes" in values:
        return
    real, width = dict(values), width_of(values) or outer_width
    for key, value in real.items():
        if key == "mm_hidden_size" and value:  # of a tower that the model loads by itself
            values[key] = WIDTH
        elif (key in _WIDTHS or _OTHER_WIDTH.search(key)) and "head" not in key:
            values[key] = _scaled(value, width, all_widths)
    if width > WIDTH:
        _narrow_state_spaces(values, real, width)
        if not ("state_size" in real and "n_groups" in real and "num_heads" in real):
            _narrow_attention(values, real, width)


def _scaled(size: Any, width: int, all_widths: Collection[int] = ()) -> Any:
    if isinstance(size, (list, tuple)):
        return type(size)(_scaled(each, width, all_widths) for each in size)
    if type(size) is not int or size <= WIDTH:
        return size
    if size in all_widths:
        return WIDTH
    return max(round(size * WIDTH / width / 16), 1) * 16 if width > WIDTH else size


def _narrow_attention(values: Values, real: Values, width: int) -> None:
    counts = {key: value for key, value in real.items() if type(value) is int and _HEAD_COUNT.fullmatch(key)}
    heads = max(counts.values(), default=0)
    values.update({key: _HEADS if value >= _HEADS else min(value, 2) for key, value in counts.items()})
    few = _HEADS if heads >= _HEADS else min(heads, 2)
    for key, value in real.items():
        if type(value) is int and value > 1 and _KEY_HEAD_COUNT.fullmatch(key):
            values[key] = few if value == heads else min(2, max(few // 2, 1))  # grouped heads stay grouped
    if real.get("linear_num_key_heads") and real.get("linear_num_value_heads"):
        group = real["linear_num_value_heads"] // real["linear_num_key_heads"]
        values.update(linear_num_key_heads=2, linear_num_value_heads=2 * group)
    sizes = {key: real[key] for key in _HEAD_SIZES if type(real.get(key)) is int}
    # A head whose size does not follow from the width keeps it, and so does all that is cut from it.
    if heads and "qk_rope_head_dim" not in real and all(size * heads == width for size in sizes.values()):
        values.update(dict.fromkeys(sizes, WIDTH // few))
        _narrow_rotation(values, (WIDTH // few) / (width // heads), WIDTH // few)


def _narrow_rotation(values: Values, ratio: float, head_size: int, share: float = 1.0) -> None:
    """Rotary positions turn pairs of a head's numbers. Sections and factors are given for those pairs."""
    for key in ("partial_rotary_factor", "rotary_pct"):
        if isinstance(values.get(key), float) and 0 < values[key] < 1:
            share = values[key] = max(round(values[key] * head_size / 2), 1) * 2 / head_size
    pairs = int(head_size * share) // 2
    for key, value in values.items():
        if key == "rotary_dim" and value:
            values[key] = max(round(value * ratio / 2), 1) * 2
        elif key in ("short_factor", "long_factor") and value:
            values[key] = [value[pair * len(value) // pairs] for pair in range(pairs)]
        elif key.endswith("rope_section") and value:
            even, left = divmod(max(round(sum(value) * ratio), 1), len(value))
            values[key] = [even + (left if each == value.index(max(value)) else 0) for each in range(len(value))]
        elif isinstance(value, dict) and ("rope" in key or key.endswith("_attention")):
            values[key] = dict(value)
            _narrow_rotation(values[key], ratio, head_size, share)


def _narrow_state_spaces(values: Values, real: Values, width: int) -> None:
    own = [("num_heads", "head_dim")] if "state_size" in real else []
    for count, size in (*_STATE_SPACE_HEADS, *own):
        if type(real.get(count)) is int and type(real.get(size)) is int:
            values.update({count: _HEADS, size: _scaled(real[count] * real[size], width) // _HEADS})
            groups = (key for key in ("n_groups", "mamba_n_groups", "mamba_ngroups") if real.get(key))
            values.update({key: min(real[key], 2) for key in groups})
