"""For a job that does not train."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from harness.protocol.observed import Observed
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.torch.watching import watching_of


@contextlib.contextmanager
def observe(job: Job, model: Any) -> Iterator[None]:
    """Every rank calls the model inside `with observe(job, model)` at least once."""
    watching = watching_of(job)
    watching.observe_engine(model)
    watching.observe(Observed(loop="torch"))
    watching.watcher.activity.has_predicted = True
    watching.watcher.products.open()
    watching.watcher.products.stand_in(model.parameters(), trains=False)
    try:
        yield
    finally:
        watching.observe_dtype()
