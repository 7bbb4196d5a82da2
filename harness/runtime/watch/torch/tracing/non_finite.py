"""Follows each NaN and infinity from the operator that made it. Many are harmless, such as those of a mask."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import torch

from harness.protocol.traces import Origin
from harness.runtime.integrations.torch.tensors import local_values
from harness.runtime.watch.torch.tensors import floats_in, is_finite
from harness.runtime.watch.torch.tracing.marks import Marks, address
from harness.runtime.watch.torch.tracing.places import Place, dtype_of

_UNSET = re.compile(r"empty|resize|^c10d|set_")  # their outputs hold whatever was in memory, or are still on their way
_CAUSES = {
    r"log|xlogy": "The logarithm of zero or of a negative number. Use log_softmax, or clamp its input.",
    r"sqrt|pow": "A root or power of zero or of a negative number, or an overflow. Add an epsilon inside it.",
    r"div|reciprocal|addcdiv": "A division by zero. In float16, an epsilon below 6e-8 is zero.",
    r"softmax|attention": "A row in which every position is masked, or an infinite score.",
    r"nll_loss|mean": "A mean over nothing, as when every label is ignored.",
    r"acos|asin|atanh": "Its input is at or beyond 1. Clamp it.",
}


class _Taint(NamedTuple):
    origin: Origin
    is_meant: bool  # an infinity that was written on purpose


class NonFinite:
    def __init__(self) -> None:
        self._taints: Marks[_Taint] = Marks()
        self.first: dict[str, Origin] = {}  # in each pass

    def origin_of(self, tensor: torch.Tensor) -> Origin | None:
        taint = None if is_finite(tensor) else self._taints.get(tensor)
        return taint.origin if taint else None

    def after(self, place: Place, arguments: Any, returned: Any) -> None:
        op = place.op or ""
        inputs = list(floats_in(arguments))
        # The operators of an optimizer return nothing, and change their first list.
        outputs = list(floats_in(returned if returned is not None else arguments[0][:1] if op.endswith("_") else ()))
        own = set(map(address, inputs))
        for output in outputs:
            if _UNSET.search(op) or is_finite(output):
                if address(output) not in own:
                    self._taints.set(output, None)
                continue
            others = [each for each in inputs if address(each) != address(output) or self._taints.get(each)]
            taint = self._taint(place, arguments, [each for each in others if not is_finite(each)], output)
            self._taints.set(output, taint)
            if not taint.is_meant:
                self.first.setdefault(place.stage, taint.origin)

    def _taint(self, place: Place, arguments: Any, bad: list[torch.Tensor], output: torch.Tensor) -> _Taint:
        taints = [self._taints.get(each) or _from_outside(place, each) for each in bad]
        if inherited := next((each for each in taints if not each.is_meant), None):
            return inherited
        has_nan = _has_nan(output)
        is_given = any(isinstance(each, float) and not math.isfinite(each) for each in arguments[0])
        what = "NaN" if has_nan else "infinity"
        overflow = f"Its values are too large for {dtype_of(output)}."
        if output.dtype == torch.float16:
            overflow += " Compute it in float32, or use bf16."
        causes = (cause for names, cause in _CAUSES.items() if re.search(rf"({names})(?!.*_softmax)", place.op or ""))
        origin = place.origin(f"It makes the first {what}. {next(causes, overflow)}")
        return _Taint(origin, not has_nan and bool(taints or is_given))


def _from_outside(place: Place, tensor: torch.Tensor) -> _Taint:
    what = "A weight" if isinstance(tensor, torch.nn.Parameter) else "Its input"
    return _Taint(
        place.origin(f"{what} is not finite already. Check the data, and what was loaded."), not _has_nan(tensor)
    )


def _has_nan(tensor: torch.Tensor) -> bool:
    return bool(torch.isnan(local_values(tensor.detach())).any())
