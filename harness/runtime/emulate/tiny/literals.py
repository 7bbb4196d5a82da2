"""Finds the widths that a script has written out, as for a head of its own. A narrower model would not fit them."""

from __future__ import annotations

import functools
import linecache
import re
import sys

from harness.protocol.places import is_library
from harness.runtime.watch.lines import own_frames

_WIDEST = 1024  # beyond it a model's vocabulary alone is too large, and such a number is more often a length
_BEFORE = r"(?:(?:Linear|LayerNorm|LSTM|GRU)\(|(?:hidden|emb|dim|d_model|in_features|input_size)\w*(?:: int)? ?=)\s*"


@functools.lru_cache(maxsize=None)  # every load of a model must get the same answer
def is_written_out(width: int) -> bool:
    if width > _WIDEST:
        return False
    files = {frame.f_code.co_filename for frame, _ in own_frames()}
    files.update(str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values()))
    own = (file for file in files if file.endswith(".py") and not is_library(file))
    literal = re.compile(rf"{_BEFORE}{width}\b", re.IGNORECASE)
    return any(literal.search(re.sub(r"#.*", "", "".join(linecache.getlines(file)))) for file in own)
