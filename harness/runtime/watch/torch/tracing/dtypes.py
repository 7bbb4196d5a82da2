"""Remembers which operator gave each tensor its dtype, to name the maker of the odd one when two are refused."""

from __future__ import annotations

from typing import Any

import torch

from harness.protocol.traces import Origin
from harness.runtime.watch.torch.tensors import floats_in
from harness.runtime.watch.torch.tracing.marks import Marks, address
from harness.runtime.watch.torch.tracing.places import Place, Places, dtype_of


class Dtypes:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._makers: Marks[Place] = Marks()

    def after(self, place: Place, arguments: Any, returned: Any) -> None:
        inputs = [each for each in floats_in(arguments) if each.ndim] or list(floats_in(arguments))
        for output in floats_in(returned):
            if address(output) in map(address, inputs):
                continue
            # An operator that keeps a dtype, or promotes to it, only hands it on.
            alike = [each for each in inputs if each.dtype == output.dtype and not isinstance(each, torch.nn.Parameter)]
            self._makers.set(output, next(filter(None, map(self._makers.get, alike)), None) or place)

    def origin_of_refusal(self, place: Place, arguments: Any, error: Exception) -> Origin:
        operands = [each for each in floats_in(arguments) if each.ndim]
        dtypes = list(dict.fromkeys(map(dtype_of, operands)))
        if len(dtypes) < 2:
            if dtypes and "overflow" in str(error):
                return place.origin(
                    f"A constant does not fit in {dtypes[0]}. For a mask, use torch.finfo(scores.dtype).min."
                )
            return place.origin(f"It refuses its {' '.join(dtypes)} input.".replace("  ", " "))
        usual = self._places.usual_dtype()
        odd = next(each for each in operands if dtype_of(each) != usual)
        other = next(each for each in dtypes if each != dtype_of(odd))
        meets = f"{place.op}{f' of {place.module}' if place.module else ''}"
        for module, name, weight in self._places.weights():
            if address(weight) == address(odd):
                message = f"Its {name} is {dtype_of(odd)}, and meets {other}. Cast one of them, or use autocast."
                return place._replace(module=module).origin(message)
        message = f"It makes the {dtype_of(odd)} tensor that meets {other} in {meets}. Cast it with .to(x.dtype)."
        return (self._makers.get(odd) or place).origin(message)
