"""Follows the seeding of torch's generators."""

from __future__ import annotations

import torch

from harness.runtime.events.loaders import RandomStateRestored, SeedSet
from harness.runtime.instrument.events import publishing
from harness.runtime.watch.lines import is_called_by_user, own_calls
from harness.runtime.watch.subscriber import Subscriber


class Seeds(Subscriber):
    def begin(self) -> None:
        restored = publishing(after=lambda *_, **__: RandomStateRestored())
        self.boundary.follow(torch, "manual_seed", publishing(after=_seed_set))
        self.boundary.follow(torch, "set_rng_state", restored)


def _seed_set(generator: torch.Generator, *_: object, **__: object) -> SeedSet | None:
    is_own = is_called_by_user("transformers", "accelerate", "lightning")
    return SeedSet(generator.initial_seed(), own_calls()) if is_own else None
