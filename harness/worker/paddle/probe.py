"""The guards' view of a Paddle model, and of what it has saved."""

from __future__ import annotations

import math
import zlib
from pathlib import Path
from typing import Any, Mapping

import numpy as np
import paddle
from paddlenlp.utils.env import PADDLE_WEIGHTS_NAME

from harness.worker.guards.batches import Reader
from harness.worker.guards.ledger import Blind
from harness.worker.guards.probe import Fact, Probe, Values
from harness.worker.guards.saved import describe

_EPSILONS = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}


class PaddleProbe(Probe):
    def __init__(self, trainer: Any) -> None:
        self._trainer, arguments = trainer, trainer.args
        self.parameters = dict(trainer.model.named_parameters())
        padding = getattr(trainer.tokenizer, "pad_token_id", None)
        self.reader = Reader(trainer.label_names or (), padding=[] if padding is None else [padding])
        self.rows_per_step = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
        self.is_replicated = True
        self.is_adaptive = not isinstance(trainer.optimizer, (paddle.optimizer.SGD, paddle.optimizer.Momentum))
        self.has_master_weights = arguments.fp16_opt_level == "O2"
        self._gradients: dict[str, float] = {}

    def gather(self, fact: Fact) -> list[Fact]:
        if paddle.distributed.get_world_size() == 1:
            return [fact]
        facts: list[Fact] = []
        paddle.distributed.all_gather_object(facts, fact)
        return facts

    def arrays(self, inputs: Any) -> dict[str, Any]:
        pairs = inputs.items() if isinstance(inputs, Mapping) else ()
        return {name: np.array(value) for name, value in pairs if isinstance(value, paddle.Tensor) and value.ndim}

    def trains(self, parameter: Any) -> bool:
        return not parameter.stop_gradient

    def values(self, parameter: Any) -> Values:
        dtype = str(parameter.dtype).rpartition(".")[2]
        resolution = float(np.quantile(np.abs(_thinned(parameter, 64)), 0.1)) * _EPSILONS.get(dtype, 0)
        return Values(dtype, _fingerprint(parameter), resolution, dtype.endswith("16"))

    def is_finite(self, parameter: Any) -> bool:
        return bool(np.isfinite(_floats(parameter)).all())

    def some_values(self, parameter: Any) -> list[float]:
        return _thinned(parameter, 4).tolist()

    def gradients(self) -> dict[str, float]:
        return self._gradients

    def take_squares(self, squares: Mapping[str, float]) -> None:
        """The reporter has summed them already, for the gradient's norm."""
        sizes = {name: math.prod(self.parameters[name].shape) for name in squares.keys() & self.parameters.keys()}
        self._gradients = {name: math.sqrt(squares[name] / sizes[name]) for name in squares if name in sizes}

    def clear_gradients(self) -> None:
        self._trainer.model.clear_gradients()

    def scale(self) -> float | None:
        return self._trainer.scaler.state_dict()["scale"].item() if self._trainer.do_grad_scaling else None


def squared_gradients(model: Any, scale: float) -> dict[str, float]:
    with paddle.no_grad():
        gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
        flat = (each if each.dtype == paddle.float32 else each.astype("float32") for each in gradients.values())
        squares = [paddle.matmul(each, each) for each in map(paddle.flatten, flat)]
        values = paddle.stack(squares).flatten().tolist() if squares else []
    return {name: value / scale**2 for name, value in zip(gradients, values)}


def chance_in(model: Any) -> str | None:
    for layer in (each for each in model.sublayers(include_self=True) if each.training):
        rate = layer.p if "Dropout" in type(layer).__name__ else getattr(layer, "dropout", 0)
        if isinstance(rate, float) and rate:
            return "the model draws random numbers, as dropout does"
        if "BatchNorm" in type(layer).__name__:
            return "the model has batch normalization"
    return None


class Snapshot:
    """What a folder should hold: the weights that train."""

    def __init__(self, model: Any) -> None:
        trained = ((name, each) for name, each in model.named_parameters() if not each.stop_gradient)
        self._fingerprints = {name: _fingerprint(each) for name, each in trained}

    def __call__(self, folder: Path) -> str | None:
        if not (folder / PADDLE_WEIGHTS_NAME).is_file():
            raise Blind(f"the folder holds no {PADDLE_WEIGHTS_NAME}")
        saved = paddle.load(str(folder / PADDLE_WEIGHTS_NAME), return_numpy=True)
        missing = [name for name in self._fingerprints if name not in saved]
        different = (n for n, wanted in self._fingerprints.items() if n in saved and _fingerprint(saved[n]) != wanted)
        return describe(missing=missing, different=different)


def _fingerprint(tensor: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(tensor))


def _floats(parameter: Any) -> Any:
    """numpy has no bfloat16."""
    return (parameter if parameter.dtype == paddle.float32 else parameter.detach().astype("float32")).numpy()


def _thinned(parameter: Any, count: int) -> Any:
    flat = _floats(parameter).reshape(-1)
    return flat[:: max(flat.size // count, 1) | 1]
