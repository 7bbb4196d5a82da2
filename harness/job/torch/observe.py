"""For a job that does not train."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from harness.protocol.observed import Observed
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.torch.monitor import torch_monitor_of


@contextlib.contextmanager
def observe(job: Job, model: Any) -> Iterator[None]:
    """Every rank calls the model inside `with observe(job, model)` at least once."""
    monitor = torch_monitor_of(job)
    monitor.observe_engine(model)
    monitor.observe(Observed(loop="torch"))
    monitor.loop.activity.has_predicted = True
    monitor.loop.products.open()
    monitor.loop.products.stand_in(model.parameters(), trains=False)
    try:
        yield
    finally:
        monitor.observe_dtype()
