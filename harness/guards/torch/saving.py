"""A job's saves do not hold what it has trained.

It trips on a save that holds the weights from before the training, ZeRO-3's empty placeholders, or parameters without
their running statistics. It also trips if a checkpoint or an adapter lacks tensors that were trained. All of a job's
saves count together, so it speaks when the job ends.

A save of a part of the model, such as a backbone without its head, gets a note. So does a wrapper's prefix in the
names.

It reads what is given to `torch.save`, safetensors, dill, joblib, pickle, NumPy and `torch.distributed.checkpoint`. The
last three write one array at a time, so only untrained weights are found there. If a job takes its model's
`state_dict()` and writes it in yet another way, the guard says `not checked`.

```diff
 import copy
 import pickle
 import torch

 torch.manual_seed(0)
 model = torch.nn.Linear(4, 1)
 best = copy.deepcopy(model)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
 for x in torch.randn(4, 16, 4):
     optimizer.zero_grad()
     torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
     optimizer.step()
+    best = copy.deepcopy(model)
 with open("model.pkl", "wb") as file:
     pickle.dump(best.state_dict(), file)  # reported here
```
"""

from __future__ import annotations

import collections
import itertools
import weakref
from dataclasses import dataclass, field
from typing import Iterator, Mapping

import numpy as np
import torch

from harness.guards.base import Guard, not_checked, not_needed, some
from harness.runtime.events.state import FileWritten, StateTaken
from harness.runtime.events.steps import JobEnded
from harness.runtime.events.training import UpdateBegan
from harness.runtime.instrument.events import on
from harness.runtime.integrations.files import Files
from harness.runtime.integrations.torch.state import States, values_in
from harness.runtime.integrations.torch.tensors import can_gather, local_values
from harness.runtime.watch.lines import Calls, is_called_by_user, own_calls, own_line, where
from harness.runtime.watch.torch import layers
from harness.runtime.watch.torch.models import unwrapped
from harness.runtime.watch.torch.optimizers import held_by
from harness.runtime.watch.torch.samples import sample, spread

PREFIXES = ("module", "_orig_mod")
LOOKS, MOST_SITES = 8, 64  # a library writes several files for one save
MOST_ARRAYS, MOST_ITEMS = 4096, 200_000


@dataclass
class _Model:
    """What is known of one that trains. It outlives the model."""

    model: weakref.ref[torch.nn.Module]
    start: dict[str, torch.Tensor]  # samples of a few tensors, before the first update
    where: str | None = None  # of its last save
    trained: dict[str, torch.Size] = field(default_factory=dict)
    frozen: dict[str, torch.Size] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)  # trained, but not in its state_dict()
    statistics: set[str] = field(default_factory=set)
    saved: set[str] = field(default_factory=set)
    stale: set[str] = field(default_factory=set)  # that were written alone, as they began
    has_progress: bool | None = None  # in any save
    is_own: bool = False  # the job's own code has made a save
    is_checkpoint: bool = False  # a save holds its optimizer's state too


class Saving(Guard):
    needs = (Files, States)
    unseen = not_needed("the job was not seen to save a model that it trained")

    def begin(self) -> None:
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._models: list[_Model] = []
        self._looks: collections.Counter[Calls] = collections.Counter()
        self._counts: set[int] = set()  # of the values of the sampled tensors
        self._arrays = 0

    @on(UpdateBegan)
    def note_start(self, event: UpdateBegan) -> None:
        if event.optimizer in self._optimizers or len(self._models) >= MOST_SITES:
            return
        self._optimizers.add(event.optimizer)
        is_engine = type(event.optimizer).__module__.startswith("deepspeed")  # it holds flat copies
        held = set(map(id, held_by(event.optimizer)))
        for model in self.activity.models:
            own = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
            own = [(name, each) for name, each in own if is_engine or id(each) in held]
            if own and can_gather(model) and not any(each.model() is model for each in self._models):
                plain = spread([(name, each) for name, each in own if _has_memory(each)], 8)
                self._models.append(_Model(weakref.ref(model), {name: sample(each) for name, each in plain}))
                self._counts.update(local_values(each).numel() for _, each in plain)

    @on(StateTaken)
    def note_state(self, _: StateTaken) -> None:
        if self.activity.steps:
            self.activity.has_saved = True
            self.cannot_look(
                not_checked("the job takes a model's state_dict(), but gives it to no writer that is known")
            )

    @on(FileWritten)
    def read(self, event: FileWritten) -> None:
        if isinstance(event.contents, (torch.Tensor, np.ndarray)) or torch.is_storage(event.contents):
            self._read_array(event.contents)
            return
        if not self._models or len(self._looks) > MOST_SITES:
            return
        calls = own_calls()
        self._looks[calls] += 1
        if self._looks[calls] > LOOKS and all(each.has_progress is not False for each in self._models):
            return
        items = itertools.islice(_items(event.contents, "", depth=4), MOST_ITEMS)
        tensors = [(key, tensor) for key, each in items if (tensor := _tensor(each)) is not None]
        parts = event.contents.values() if tensors and isinstance(event.contents, Mapping) else ()
        has_optimizer = any(isinstance(each, Mapping) and "param_groups" in each for each in parts)
        for known in self._models if tensors else ():
            if (model := known.model()) is not None:
                self._compare(known, model, tensors, where(calls), has_optimizer)

    def _read_array(self, array: object) -> None:
        """It has no name, so it is known by its values."""
        if self._arrays > MOST_ARRAYS or all(each.has_progress for each in self._models):
            return
        tensor = values_in(array) if torch.is_storage(array) else _tensor(array)
        if tensor is None or not _has_memory(tensor) or tensor.numel() not in self._counts:
            return
        self._arrays += 1
        for known in self._models:
            parameters = {} if (model := known.model()) is None else dict(model.named_parameters())
            moved = _moved(known, parameters)
            is_fresh = any(_is_same(tensor, sample(parameters[name])) for name in moved)
            stale = {name for name in moved if _is_same(tensor, known.start[name])}
            known.stale |= stale
            if is_fresh or (stale and known.stale >= set(moved)):
                self.held()
                self.activity.has_saved, known.has_progress = True, known.has_progress or is_fresh
                known.where = known.where or own_line()

    def _compare(
        self,
        known: _Model,
        model: torch.nn.Module,
        tensors: list[tuple[str, torch.Tensor]],
        line: str | None,
        has_optimizer: bool,
    ) -> None:
        parameters = dict(model.named_parameters())
        unlisted = {id(each) for one in self._optimizers for each in held_by(one)} - set(map(id, parameters.values()))
        hidden = {
            f"{name}.{part}".rstrip("."): each
            for name, found in layers.unregistered(model)
            for part, each in ([("", found)] if isinstance(found, torch.Tensor) else found.named_parameters())
            if id(each) in unlisted
        }
        buffers = {name: each for name, each in model.named_buffers() if name.endswith(("running_mean", "running_var"))}
        found = _matches({**parameters, **hidden, **buffers}, tensors)
        known.saved |= found.keys()
        if not found.keys() & parameters.keys():
            return
        self.held()
        self.activity.has_saved = True
        # A library has its own ways to divide a model among files and to name its parts.
        is_own = is_called_by_user("accelerate", "lightning", "lightning_fabric", "safetensors")
        known.where, known.is_own = line or known.where, known.is_own or is_own
        known.is_checkpoint |= has_optimizer and is_own
        known.trained = {name: each.shape for name, each in parameters.items() if each.requires_grad}
        known.frozen = {name: each.shape for name, each in parameters.items() if not each.requires_grad}
        known.hidden, known.statistics = set(hidden), set(buffers)
        empty = [
            name for name, (_, each) in found.items() if not each.numel() and hasattr(parameters.get(name), "ds_id")
        ]
        prefixed = [key for name, (key, _) in found.items() if {*PREFIXES} & {*key.split(".")} - {*name.split(".")}]
        if is_own and empty:
            self.fault(
                f"This save holds ZeRO-3's empty placeholders for {some(empty)}. Gather the weights first, as "
                "engine.save_16bit_model() and accelerator.get_state_dict() do.",
                line,
            )
        elif is_own and prefixed:
            self.note(
                f"The names in this save have a wrapper's prefix, as in {some(prefixed)}, so the bare model cannot "
                "load them. Save the state of the model inside DistributedDataParallel or torch.compile.",
                line,
            )
        if not empty and (moved := [name for name in _moved(known, parameters) if name in found]):
            known.has_progress = known.has_progress or not all(
                _is_same(found[name][1], known.start[name]) for name in moved
            )

    @on(JobEnded)
    def judge(self, _: JobEnded) -> None:
        for known in self._models:
            if known.has_progress is False:
                self.fault(
                    "The weights in this save are those from before the training. Save the model that the optimizer "
                    "updates, and not a copy of it.",
                    known.where,
                )
            elif known.is_own and known.trained:
                self._judge_whole(known)

    def _judge_whole(self, known: _Model) -> None:
        lacking = sorted(known.trained.keys() - known.saved)
        # A backbone is of use without its head. An adapter is of use only in the very same model.
        if lacking and not (known.is_checkpoint or _is_adapter(known)):
            message = (
                f"No save holds {some(lacking)}, which were trained. That is harmless if they are of no further use."
            )
            self.note(message, known.where)
        elif lacking := lacking or sorted(known.hidden - known.saved):
            self.fault(
                f"No save holds {some(lacking)}, which were trained, so the model cannot be loaded back. Save every "
                "tensor that trains. One in a plain list or attribute is not in state_dict(): use nn.ModuleList or "
                "nn.Parameter.",
                known.where,
            )
        elif known.statistics and not known.frozen and not known.statistics & known.saved:
            self.fault(
                "This save has the model's parameters, but not its running statistics: "
                f"{some(sorted(known.statistics))}. Save model.state_dict().",
                known.where,
            )


def _is_adapter(known: _Model) -> bool:
    """Whether the saves leave out most frozen tensors, and hold two thin matrices whose product fits one of those."""
    frozen = [shape for name, shape in known.frozen.items() if name not in known.saved]
    saved = collections.Counter(
        (min(shape), max(shape)) for name, shape in known.trained.items() if name in known.saved and len(shape) == 2
    )
    return len(frozen) > len(known.frozen) / 2 and any(
        rank < min(shape) and not collections.Counter((rank, size) for size in shape) - saved
        for shape in set(frozen)
        if len(shape) == 2
        for rank, _ in saved
    )


def _moved(known: _Model, parameters: Mapping[str, torch.Tensor]) -> list[str]:
    return [name for name, start in known.start.items() if name in parameters and not _is_same(parameters[name], start)]


def _is_same(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    return torch.equal(sample(tensor).to(values.device), values)


def _matches(
    own: Mapping[str, torch.Tensor], tensors: list[tuple[str, torch.Tensor]]
) -> dict[str, tuple[str, torch.Tensor]]:
    """For each of the model's names, what was saved of it: the same memory, or a copy under that name or its end."""
    addresses = {each.data_ptr(): (key, each) for key, each in tensors if _has_memory(each)}
    endings = collections.defaultdict(list)
    for key, each in tensors:
        endings[".".join(_parts(key)[-2:])].append((key, each))
    found = {}
    for name, each in own.items():
        if _has_memory(each) and each.data_ptr() in addresses:
            found[name] = addresses[each.data_ptr()]
            continue
        parts = _parts(name)
        for key, saved in [*endings[".".join(parts[-2:])], *endings[parts[-1]]]:
            length = min(len(parts), len(theirs := _parts(key)))
            if (saved.shape == each.shape or hasattr(each, "ds_id")) and parts[-length:] == theirs[-length:]:
                found[name] = key, saved
                break
    return found


def _has_memory(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_meta or tensor.is_quantized) and tensor.numel() > 0


def _parts(name: str) -> list[str]:
    """peft leaves an adapter's name out of what it saves."""
    left_out = (*PREFIXES, "default", "modules_to_save", "_checkpoint_wrapped_module")
    return [part for part in name.split(".") if part not in left_out] or [name]


def _tensor(value: object) -> torch.Tensor | None:
    """torch warns of an array that is read-only, and refuses some that do not lie in order."""
    if isinstance(value, np.ndarray) and value.dtype in (np.float16, np.float32, np.float64) and value.flags.carray:
        return torch.from_numpy(value)
    return value if isinstance(value, torch.Tensor) else None


def _items(value: object, key: str, depth: int) -> Iterator[tuple[str, object]]:
    yield key, value
    if isinstance(value, torch.nn.Module):  # it is pickled whole
        yield from [*unwrapped(value).named_parameters(), *unwrapped(value).named_buffers()]
        for _, found in layers.unregistered(value) if depth else ():
            yield from _items(found, "", depth - 1)
    elif depth and isinstance(value, (Mapping, list, tuple)) and len(value) < MOST_ITEMS / 2:
        for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _items(each, str(name), depth - 1)
