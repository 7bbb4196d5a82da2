"""Follows the public functions through which jobs write and read weights, whichever library they belong to."""

from __future__ import annotations

import functools
import sys
from typing import Callable

from harness.runtime.events.state import FileRead, FileWritten
from harness.runtime.instrument.events import Event, publishing
from harness.runtime.instrument.imports import when_imported
from harness.runtime.watch.subscriber import Subscriber

# Each with the parameter that takes the contents, and its position. torch.distributed.checkpoint and pickle give each
# tensor to torch.save, and numpy's `save` and `savez` give each array to `write_array`. pickle's own functions are
# built in, and a wrapper in their place would turn into a method wherever a class holds one.
_WRITERS = [
    ("torch", "save", "obj", 0),
    ("safetensors.torch", "save_file", "tensors", 0),
    ("transformers.modeling_utils", "safe_save_file", "tensors", 0),  # the same, perhaps imported before we came
    ("safetensors.torch", "save", "tensors", 0),
    ("safetensors.numpy", "save_file", "tensor_dict", 0),
    ("dill", "dump", "obj", 0),
    ("cloudpickle", "dump", "obj", 0),
    ("joblib", "dump", "value", 0),
    ("numpy.lib.format", "write_array", "array", 1),
]
_READERS = [
    ("torch", "load"),
    ("safetensors.torch", "load_file"),
    ("dill", "load"),
    ("joblib", "load"),
]


class Files(Subscriber):
    def begin(self) -> None:
        for module, name, keyword, position in _WRITERS:
            self._when_imported(module, name, functools.partial(_written, keyword, position))
        for module, name in _READERS:
            self._when_imported(module, name, lambda contents, /, *_, **__: FileRead(contents))

    def _when_imported(self, module: str, name: str, after: Callable[..., Event]) -> None:
        def follow() -> None:
            if hasattr(sys.modules[module], name):  # a project may have a folder of that name
                self.boundary.follow(sys.modules[module], name, publishing(after=after))

        when_imported(module, functools.partial(self.boundary.call, follow))


def _written(keyword: str, position: int, _returned: object, /, *arguments: object, **keywords: object) -> FileWritten:
    return FileWritten(arguments[position] if len(arguments) > position else keywords.get(keyword))
