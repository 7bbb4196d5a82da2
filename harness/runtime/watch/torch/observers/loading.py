"""Looks at what each load brought into a model, and whether that is still there when the model is first used."""

from __future__ import annotations

import sys
import traceback
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, Mapping

import torch

from harness.runtime.instrument.boundary import is_silent
from harness.runtime.instrument.imports import when_imported
from harness.runtime.instrument.registry import around
from harness.runtime.integrations.torch.tensors import WRAPPER_NAMES, is_sharded
from harness.runtime.watch import source
from harness.runtime.watch.facts.state import Load
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.torch import unloaded
from harness.runtime.watch.torch.following import follow, is_called_by_user, sample, sizes, spread
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_WRAPPERS = {*WRAPPER_NAMES, "module", "base_layer", "default"}
_LOOKS = 2  # at each line's loads, since a target network is loaded again and again
_MOST_SITES = 64


@dataclass
class _Loaded:
    """A model that has not been used since."""

    model: weakref.ref[Any]
    where: str | None
    problem: Load | None = None
    missing: set[str] = field(default_factory=set)
    samples: dict[str, tuple[weakref.ref[Any], Any]] = field(default_factory=dict)


class Loading(Observer):
    guards = ("loading", "reload")

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._waiting: list[_Loaded] = []
        self._looks: dict[source.Calls, int] = {}
        self._views: dict[int, tuple[weakref.ref[Any], int, list[float] | None]] = {}  # of state_dict()'s first tensor
        self._fitting: int | None = None  # the id of the last state that brought something
        follow(self, torch.nn.Module, "load_state_dict", after=self._state_loaded)
        follow(self, torch.nn.Module, "state_dict", after=self._state_taken)
        when_imported("transformers.modeling_utils", lambda: self.boundary.call(self._follow_transformers))

    def _follow_transformers(self) -> None:
        kind = sys.modules["transformers.modeling_utils"].PreTrainedModel
        around(kind, "from_pretrained", self._from_pretrained)

    def _from_pretrained(self, usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """The one call that is changed, since nothing else says what a load has left out."""
        if is_silent() or self.boundary.failure:
            return usual(*arguments, **keywords)
        returned = usual(*arguments, **{**keywords, "output_loading_info": True})
        if not isinstance(returned, tuple):
            return returned
        self.boundary.call(self._pretrained, returned[0], returned[1] or {})
        return returned if keywords.get("output_loading_info") else returned[0]

    def _pretrained(self, model: Any, report: Mapping[str, Any]) -> None:
        mismatched = [each if isinstance(each, str) else each[0] for each in report.get("mismatched_keys", ())]
        missing, unused = {*report.get("missing_keys", ()), *mismatched}, sorted(report.get("unexpected_keys", ()))
        unloaded.remember(model, missing)
        parameters = dict(model.named_parameters())
        body = {id(each) for each in getattr(model, "base_model", model).parameters()}
        in_body = [name for name, each in parameters.items() if id(each) in body and "pooler" not in name]
        drawn = [name for name in in_body if name in missing]
        share = min(len(drawn) / max(len(in_body), 1), _size(parameters, drawn) / _size(parameters, in_body))
        loaded = self._begin(model, missing)
        # A subclass may add many layers of its own, but the checkpoint then has none to spare.
        if share > 0.9 or (share > 0.5 and len(unused) + len(mismatched) > len(drawn) / 2):
            loaded.problem = Load("random", loaded.where, tuple(drawn), len(parameters), tuple(unused[:4]))
        elif any(parameters[name].ndim > 1 for name in drawn):
            loaded.problem = Load("partly random", loaded.where, tuple(drawn), len(parameters), tuple(unused[:4]))

    def _state_taken(self, state: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if arguments or "destination" in keywords or not state or not is_called_by_user():
            return
        steps, first = self.watcher.activity.steps, next(iter(state.values()))
        if isinstance(first, torch.Tensor) and type(first) is torch.Tensor and not first.is_meta:
            self._views = {key: view for key, view in self._views.items() if view[0]() is not None}
            self._views[id(first)] = weakref.ref(first), steps, None if steps else _sizes_of(state)

    def _state_loaded(self, result: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        state, calls = arguments[0] if arguments else keywords["state_dict"], source.own_calls()
        self._looks[calls] = self._looks.get(calls, 0) + bool(self.watcher.activity.steps)
        if self._looks[calls] > _LOOKS or len(self._looks) > _MOST_SITES or not hasattr(result, "missing_keys"):
            return
        if any(frame.f_code.co_name == "from_pretrained" and _is_transformers(frame) for frame in _stack()):
            return
        parameters = dict(model.named_parameters(remove_duplicate=False))
        missing = set(result.missing_keys) & parameters.keys()
        arrived = [each for name, each in parameters.items() if name not in missing]
        unloaded.forget(arrived)
        # A job may try one set of names after another, or load a model in parts.
        earlier = next((each for each in self._waiting if each.model() is model), None)
        if earlier and earlier.problem:
            missing &= earlier.missing
        ids = set(map(id, arrived))
        for other in self._waiting:
            owner = other.model()
            if owner is not None and not ids.isdisjoint(map(id, owner.parameters())):
                other.samples, other.problem = {}, None
        if parameters:
            loaded = self._begin(model, set(result.missing_keys))
            loaded.missing = missing
            loaded.problem = self._problem(loaded, state, parameters, list(result.unexpected_keys))
            self._fitting = id(state) if arrived else self._fitting

    def _problem(self, loaded: _Loaded, state: Any, parameters: dict[str, Any], unused: list[str]) -> Load | None:
        missing, by_user = sorted(loaded.missing), is_called_by_user()
        found = Load(None, loaded.where, tuple(missing), len(parameters), tuple(map(str, unused[:4])))
        if not missing:
            return found._replace(kind="itself") if by_user and self._is_its_own(state, parameters) else None
        wanted = {(name.rpartition(".")[2], tuple(parameters[name].shape)) for name in missing}
        given = {name: each for name, each in state.items() if isinstance(each, torch.Tensor)}
        alike = [
            name for name in unused if name in given and (name.rpartition(".")[2], tuple(given[name].shape)) in wanted
        ]
        if len(missing) == len(parameters) and len(unused) == len(state):
            is_plain = (by_user and id(state) != self._fitting) or len(alike) > 1
            return found._replace(kind="nothing") if is_plain else None
        plain = {_plain(name): name for name in missing}
        if wrapped := [plain[_plain(name)] for name in alike if _plain(name) in plain]:
            return found._replace(kind="misnamed", names=tuple(wrapped))
        share = _size(parameters, missing) / _size(parameters, list(parameters))
        if len(alike) > 1 and _size(given, alike) > _size(given, list(given)) / 2 and len(alike) > len(given) / 2:
            return found._replace(kind="misnamed")
        is_adapter = not any(parameters[name].requires_grad for name in missing) or all(
            "lora" in name for name in given
        )
        return found._replace(kind="little") if by_user and share > 0.5 and not is_adapter else None

    def _is_its_own(self, state: Any, parameters: dict[str, Any]) -> bool:
        """state_dict() gives views. A job may also write through them, and then load them for form's sake."""
        first = next(iter(state.values()), None)
        reference, steps, before = self._views.get(id(first), (lambda: None, 0, None))
        if reference() is not first or first is None or _is_exotic(state):
            return False
        if any(name not in state or state[name].data_ptr() != each.data_ptr() for name, each in parameters.items()):
            return False
        now = self.watcher.activity.steps
        if before is not None and not now:
            return before == _sizes_of(state)
        code, line = source.own_calls()[0]
        is_best = "best" in source.words(source.text_of(code.co_filename, line))
        return is_best or (steps < now and not source.words(code.co_name) & {"ema", "update", "average"})

    def _begin(self, model: Any, missing: set[str]) -> _Loaded:
        loaded = _Loaded(weakref.ref(model), own_line(), missing=missing)
        self._waiting = [*(each for each in self._waiting[-_MOST_SITES:] if each.model() is not model), loaded]
        matrices = [
            (name, each) for name, each in model.named_parameters() if name not in missing and _is_readable(each)
        ]
        for name, each in () if is_sharded(model) else spread(matrices, 32):
            loaded.samples[name] = weakref.ref(each), sample(each).cpu()
        return loaded

    def model_called(self, model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        self._settle()

    def batch_taken(self, inputs: Mapping[str, Any]) -> None:
        self._settle()

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        self._settle()

    def job_ended(self) -> None:
        self._settle()

    def _settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        for loaded in waiting:
            self.tell(loaded.problem or _overwritten(loaded) or Load())


def _overwritten(loaded: _Loaded) -> Load | None:
    """Casting, pruning and merging an adapter all leave a matrix like what it was."""
    likeness = {}
    for name, (reference, before) in loaded.samples.items():
        if (each := reference()) is not None and _is_readable(each) and before.std() > 0:
            now = sample(each).cpu()
            if now.shape == before.shape:
                likeness[name] = float(torch.nn.functional.cosine_similarity(now, before, dim=0))
    lost = tuple(name for name, value in likeness.items() if value < 0.5)
    if len(lost) <= max(len(likeness) / 3, 1):  # a new head
        return None
    kind = "overwritten" if len(lost) > 0.6 * len(likeness) else "partly overwritten"
    return Load(kind, loaded.where, lost, len(likeness))  # type: ignore[arg-type]


def _is_readable(tensor: Any) -> bool:
    is_plain = type(tensor) is torch.nn.Parameter and not tensor.is_meta
    return is_plain and tensor.ndim > 1 and tensor.numel() >= 16 and tensor.is_floating_point()


def _is_exotic(state: Any) -> bool:
    return any(type(each) is not torch.Tensor or each.is_meta or each.is_sparse for each in state.values())


def _sizes_of(state: Any) -> list[float] | None:
    return None if _is_exotic(state) or any(each.is_quantized for each in state.values()) else sizes([*state.values()])


def _size(tensors: Mapping[str, Any], names: list[str]) -> int:
    return max(sum(max(tensors[name].numel(), 1) for name in names), 1)


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _stack() -> list[Any]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def _is_transformers(frame: Any) -> bool:
    return frame.f_globals.get("__name__") == "transformers.modeling_utils"


OBSERVERS = [Loading]
