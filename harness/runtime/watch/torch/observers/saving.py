"""Compares what a job gives to `torch.save` or safetensors with what it has trained. All saves count together."""

from __future__ import annotations

import collections
import sys
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import torch

from harness.runtime.instrument.imports import when_imported
from harness.runtime.integrations.torch.tensors import can_gather
from harness.runtime.watch import source
from harness.runtime.watch.facts.state import Save
from harness.runtime.watch.torch import layers
from harness.runtime.watch.torch.following import follow, held_by, is_called_by_user, sample, spread
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.observers.base import Observer

if TYPE_CHECKING:
    from harness.runtime.watch.torch.watcher import Watcher

_PREFIXES = ("module", "_orig_mod")
_LOOKS, _MOST_SITES = 8, 64  # a library writes several files for one save


@dataclass
class _Model:
    """What is known of one that trains. It outlives the model."""

    model: weakref.ref[Any]
    start: dict[str, Any]  # samples of a few tensors, before the first update
    where: str | None = None  # of its last save
    trained: set[str] = field(default_factory=set)
    frozen: set[str] = field(default_factory=set)
    hidden: set[str] = field(default_factory=set)  # trained, but not in its state_dict()
    statistics: set[str] = field(default_factory=set)
    saved: set[str] = field(default_factory=set)
    has_progress: bool | None = None  # in any save
    is_own: bool = False  # the job's own code has made a save
    is_checkpoint: bool = False  # a save holds its optimizer's state too


class Saving(Observer):
    guards = ("saving",)

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._models: list[_Model] = []
        self._looks: collections.Counter[source.Calls] = collections.Counter()
        follow(self, torch, "save", after=self._saved)
        when_imported("safetensors.torch", lambda: self.boundary.call(self._follow_safetensors))

    def _follow_safetensors(self) -> None:
        for name in ("save_file", "save"):
            follow(self, sys.modules["safetensors.torch"], name, after=self._saved)

    def before_update(self, optimizer: Any, scale: Any, is_unscaled: bool) -> None:
        if optimizer in self._optimizers or len(self._models) >= _MOST_SITES:
            return
        self._optimizers.add(optimizer)
        is_engine = type(optimizer).__module__.startswith("deepspeed")  # it holds flat copies
        held = set(map(id, held_by(optimizer)))
        for model in self.watcher.models:
            own = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
            own = [(name, each) for name, each in own if is_engine or id(each) in held]
            if own and can_gather(model) and not any(each.model() is model for each in self._models):
                plain = [(name, each) for name, each in own if type(each) is torch.nn.Parameter and each.numel()]
                self._models.append(_Model(weakref.ref(model), {name: sample(each) for name, each in spread(plain, 8)}))

    def _saved(self, _: object, *arguments: Any, **keywords: Any) -> None:
        if not self._models:
            return
        calls = source.own_calls()
        if len(self._looks) > _MOST_SITES:
            return
        self._looks[calls] += 1
        if self._looks[calls] > _LOOKS and all(each.has_progress is not False for each in self._models):
            return
        contents = arguments[0] if arguments else keywords.get("obj", keywords.get("tensors"))
        tensors = list(_tensors(contents, "", depth=4))
        has_optimizer = _has_groups(contents)
        for known in self._models:
            if (model := known.model()) is not None:
                self._compare(known, model, tensors, source.where(calls), has_optimizer)

    def _compare(self, known: _Model, model: Any, tensors: Any, where: str | None, has_optimizer: bool) -> None:
        parameters = dict(model.named_parameters())
        held = {id(each) for optimizer in self._optimizers for each in held_by(optimizer)}
        hidden = {
            f"{name}.{part}".rstrip("."): each
            for name, found in layers.unregistered(model)
            for part, each in ([("", found)] if isinstance(found, torch.Tensor) else found.named_parameters())
            if id(each) in held and id(each) not in set(map(id, parameters.values()))
        }
        statistics = {
            name: each for name, each in model.named_buffers() if name.endswith(("running_mean", "running_var"))
        }
        found = _matches({**parameters, **hidden, **statistics}, tensors)
        known.saved |= found.keys()
        if not found.keys() & parameters.keys():
            return
        self.watcher.activity.has_saved = True
        # A library has its own ways to divide a model among files and to name its parts.
        is_own = is_called_by_user("accelerate", "lightning", "lightning_fabric", "safetensors")
        known.where, known.is_own = where or known.where, known.is_own or is_own
        known.is_checkpoint |= has_optimizer and is_own
        known.trained = {name for name, each in parameters.items() if each.requires_grad}
        known.frozen, known.hidden, known.statistics = parameters.keys() - known.trained, set(hidden), set(statistics)
        empty = [
            name for name, (_, each) in found.items() if not each.numel() and hasattr(parameters.get(name), "ds_id")
        ]
        prefixed = [
            key for name, (key, _) in found.items() if set(_PREFIXES) & (set(key.split(".")) - set(name.split(".")))
        ]
        kind = None if not is_own else "empty" if empty else "prefixed" if prefixed else None
        self.tell(Save(kind, where, tuple((empty or prefixed)[:4])))  # type: ignore[arg-type]
        moved = [
            name
            for name, start in known.start.items()
            if name in found and name in parameters and not _is_same(parameters[name], start) and not empty
        ]
        if moved:
            known.has_progress = known.has_progress or any(
                not _is_same(found[name][1], known.start[name]) for name in moved
            )

    def job_ended(self) -> None:
        for known in self._models:
            if known.trained and (fact := _verdict(known)):
                self.tell(fact)


def _verdict(known: _Model) -> Save | None:
    lacking, is_whole = sorted(known.trained - known.saved), known.trained <= known.saved
    if known.has_progress is False:
        return Save("untrained", known.where)
    if not known.is_own:
        return None
    if is_whole and (hidden := sorted(known.hidden - known.saved)):
        return Save("lacks", known.where, tuple(hidden))
    if is_whole and known.statistics and not known.frozen and not known.statistics & known.saved:
        return Save("statistics", known.where, tuple(sorted(known.statistics)))
    if not lacking:
        return None
    # A backbone is of use without its head. An adapter is of use only in the very same model.
    is_adapter = len(known.frozen - known.saved) > len(known.frozen) / 2 and any("lora" in name for name in known.saved)
    return Save("lacks" if is_adapter or known.is_checkpoint else "part", known.where, tuple(lacking))


def _is_same(tensor: Any, start: Any) -> bool:
    now = sample(tensor).to(start.device)
    return now.shape == start.shape and torch.equal(now, start)


def _matches(own: Mapping[str, Any], tensors: list[tuple[str, Any]]) -> dict[str, tuple[str, Any]]:
    """For each of the model's names, what was saved of it: the same memory, or a copy under that name or its end."""
    addresses = {each.data_ptr(): (key, each) for key, each in tensors if _has_memory(each)}
    endings: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)
    for key, each in tensors:
        endings[".".join(_plain(key)[-2:])].append((key, each))
    found = {}
    for name, each in own.items():
        if _has_memory(each) and each.data_ptr() in addresses:
            found[name] = addresses[each.data_ptr()]
            continue
        parts = _plain(name)
        for key, saved in [*endings[".".join(parts[-2:])], *endings[parts[-1]]]:
            theirs = _plain(key)
            length = min(len(parts), len(theirs))
            is_shaped = saved.shape == each.shape or hasattr(each, "ds_id")
            if is_shaped and parts[-length:] == theirs[-length:]:
                found[name] = key, saved
                break
    return found


def _has_memory(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not tensor.is_meta and tensor.numel() > 0


def _plain(name: str) -> list[str]:
    """peft leaves an adapter's name out of what it saves."""
    left_out = (*_PREFIXES, "default", "modules_to_save", "_checkpoint_wrapped_module")
    return [part for part in name.split(".") if part not in left_out] or [name]


def _tensors(value: Any, key: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield key, value
    elif isinstance(value, torch.nn.Module):  # it is pickled whole
        yield from [*unwrapped(value).named_parameters(), *unwrapped(value).named_buffers()]
        for _, found in layers.unregistered(value):
            yield from _tensors(found, "", depth - 1) if depth else ()
    elif depth and isinstance(value, (Mapping, list, tuple)) and len(value) < 100_000:
        for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(each, str(name), depth - 1)


def _has_groups(contents: Any) -> bool:
    parts = contents.values() if isinstance(contents, Mapping) else ()
    return any(isinstance(each, Mapping) and "param_groups" in each for each in parts)


OBSERVERS = [Saving]
