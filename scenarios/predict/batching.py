"""Which rows are answered together, and how they are padded."""

from __future__ import annotations

import math
from typing import Any, Container, Iterable

from harness.job import Job

# With no predict.batch_size, a batch grows from the fewest rows to the most while its cache stays this small.
FEWEST_ROWS, MOST_ROWS = 8, 64
CACHE_TOKENS, CACHE_BYTES = 2**14, 2**30


def batches(
    job: Job, model: Any, options: dict[str, Any], lengths: Iterable[int], skip: Container[int]
) -> list[list[int]]:
    """Row numbers. Like lengths go together to save padding, the longest first so that a lack of memory shows early."""
    order = sorted(enumerate(lengths), key=lambda pair: -pair[1])
    # Random draws depend on the batches, and must depend neither on the number of ranks nor on memory.
    most = FEWEST_ROWS if options["do_sample"] else min(MOST_ROWS, math.ceil(len(order) / job.ranks))
    room = cache_room(model) // (options.get("num_beams") or model.generation_config.num_beams or 1)
    found, start = [], 0
    while start < len(order):
        fitting = room // (order[start][1] + options["max_new_tokens"])
        size = job.config.predict.batch_size or max(min(fitting, most), FEWEST_ROWS)
        # Skipping after the split keeps the batches, and so the random draws, of a run that was never interrupted.
        found.append([row for row, _ in order[start : start + size] if row not in skip])
        start += size
    return [rows for rows in found if rows]


def cache_room(model: Any) -> int:
    """For how many tokens a batch may keep keys and values. A model that does not state its sizes gets no room."""
    config = getattr(model.config, "text_config", None) or model.config
    try:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        numbers = 2 * config.num_hidden_layers * heads * width
    except AttributeError:
        return 0
    return min(CACHE_TOKENS, CACHE_BYTES // (numbers * next(model.parameters()).element_size()))


def pad(sources: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
    """The tokens and their mask. On the left, since an answer goes on from the last place."""
    width = max(map(len, sources))
    # A row is padded with its own first token. The repetition penalty ignores the mask, and would hit a pad token.
    ids = [source[:1] * (width - len(source)) + source for source in sources]
    return ids, [[0] * (width - len(source)) + [1] * len(source) for source in sources]
