"""The functions of `torch.cuda` that fail with no GPU: choosing a device, waiting, timing and describing it."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import time
import types
from typing import TYPE_CHECKING, Callable

from harness.runtime.emulate.cuda_on_cpu.record import Record, is_script_calling
from harness.runtime.instrument.registry import around, assign

if TYPE_CHECKING:
    pass

_CAPABILITY = (8, 0)  # the first with bfloat16 and flash attention, which scripts test for
_NOTHING_TO_DO = (
    *("synchronize", "init", "ipc_collect", "set_stream", "set_per_process_memory_fraction"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"),
    "reset_accumulated_memory_stats",
)
_AMOUNTS = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "utilization")


class _Event:
    def __init__(self) -> None:
        self._time = time.perf_counter()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: _Event) -> float:
        return (end_event._time - self._time) * 1000

    def query(self) -> bool:
        return True

    def wait(self, *_: object, **__: object) -> None:
        """The CPU has always finished."""

    synchronize = wait


class _Stream(contextlib.nullcontext):  # type: ignore[type-arg]
    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event

    query = _Event.query
    wait_stream = wait_event = synchronize = _Event.wait


def install(record: Record) -> None:
    import torch

    def answer(
        pretend: Callable[..., object], usual: Callable[..., object], *arguments: object, **keywords: object
    ) -> object:
        if not is_script_calling():
            return usual(*arguments, **keywords)
        record.device()
        return pretend(*arguments, **keywords)

    def obey(
        pretend: Callable[..., object], usual: Callable[..., object], *arguments: object, **keywords: object
    ) -> object:
        """A library that is told to use CUDA passes such orders on without asking for a GPU."""
        if record.uses_cuda:
            return pretend(*arguments, **keywords)
        return answer(pretend, usual, *arguments, **keywords)

    for module in filter(None, [torch.cuda, getattr(torch, "accelerator", None)]):
        for how, table in zip((obey, answer), _stand_ins()):
            for name in filter(functools.partial(hasattr, module), table):
                around(module, name, functools.partial(how, table[name]))
    for name in ("range_push", "range_pop", "mark"):
        around(torch.cuda.nvtx, name, functools.partial(obey, _always(None)))
    made = {"Event": _Event, "Stream": _Stream, "device": contextlib.nullcontext}
    for name, stand_in in made.items():  # they stay classes, for those who derive from them
        _construct_instead(getattr(torch.cuda, name), stand_in, record)


def _construct_instead(kind: type, stand_in: Callable[[], object], record: Record) -> None:
    usual: Callable[..., object] = kind.__new__

    def new(made: type, *arguments: object, **keywords: object) -> object:
        if made is kind and is_script_calling():
            record.device()
            return stand_in()
        return usual(made) if usual is object.__new__ else usual(made, *arguments, **keywords)

    assign(kind, "__new__", staticmethod(new))


def _always(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def _stand_ins() -> tuple[dict[str, Callable[..., object]], dict[str, Callable[..., object]]]:
    """The orders, and the questions."""
    import torch

    chosen = 0

    def set_device(device: torch.device | str | int) -> None:
        nonlocal chosen
        chosen = max(device if isinstance(device, int) else torch.device(device).index or 0, 0)

    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    major, minor = _CAPABILITY
    card = types.SimpleNamespace(name="CPU", major=major, minor=minor, total_memory=memory, multi_processor_count=1)
    orders = {
        **dict.fromkeys(_NOTHING_TO_DO, _always(None)),
        **dict.fromkeys(("set_device", "set_device_index", "set_device_idx"), set_device),
    }
    questions: dict[str, Callable[..., object]] = {
        **dict.fromkeys(("current_device", "current_device_index", "current_device_idx"), lambda: chosen),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _always(_Stream())),
        **dict.fromkeys(_AMOUNTS, _always(0)),
        "memory_stats": lambda *_, **__: collections.defaultdict(int),
        "memory_summary": _always(""),
        "mem_get_info": _always((memory, memory)),
        "get_device_name": _always(card.name),
        "get_device_capability": _always(_CAPABILITY),
        "get_device_properties": _always(card),
        "is_bf16_supported": _always(True),
        "get_rng_state": lambda *_, **__: torch.get_rng_state(),
        "set_rng_state": lambda new_state, *_, **__: torch.set_rng_state(new_state),
    }
    return orders, questions
