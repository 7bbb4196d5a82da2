"""Weights and vocabularies often come as pickles, and loading a pickle can call any function that it names."""

from __future__ import annotations

import contextlib
import os
import pickle
from typing import Any, Iterator

from harness.errors import InputError
from harness.runtime.instrument.registry import assigned

_DATA = {
    "builtins": {"bytearray", "complex", "dict", "frozenset", "list", "set", "tuple"},
    "__builtin__": {"bytearray", "complex", "dict", "frozenset", "list", "set", "tuple"},
    "_codecs": {"encode"},
    "collections": {"OrderedDict"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
}
_TORCH_SWITCH = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
_REMEDY = "If you trust it, set model.trust_remote_code=true."


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _DATA.get(module, ()):
            raise InputError(f"One of the model's files is a pickle that would call {module}.{name}. {_REMEDY}")
        return super().find_class(module, name)


def _load(file: Any, **options: Any) -> Any:
    return _DataUnpickler(file, **options).load()


@contextlib.contextmanager
def data_only(trusted: bool) -> Iterator[None]:
    """Inside, pickles give arrays and plain containers, and call nothing else.

    Paddle and paddlenlp call `pickle.load`, and have no setting for this. Older releases of transformers and peft call
    `torch.load` without `weights_only`.
    """
    if trusted:
        yield
        return
    setting = os.environ.get(_TORCH_SWITCH, "0")
    os.environ[_TORCH_SWITCH] = "1"
    try:
        with assigned(pickle, "load", _load):
            yield
    except pickle.UnpicklingError as error:
        raise InputError("One of the model's files holds something other than tensors. Fetch it anew.") from error
    finally:
        os.environ[_TORCH_SWITCH] = setting
