"""Plain torch, on which every other loop but Paddle's stands. It takes a cell's ranks, and no other setting."""

from __future__ import annotations

import os

from harness.errors import Unsupported
from harness.protocol import events
from harness.protocol.settings import DTYPES
from harness.runtime.integrations.torch.cpu import meet_through_files
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.torch.monitor import TorchMonitor, torch_monitor_of
from harness.runtime.process.script.launch import ask_for_ranks


def follow(job: Job) -> None:
    monitor = torch_monitor_of(job)
    monitor.see_everything()
    if job.config.train.max_steps:
        from harness.runtime.emulate.step_limit import step_limit_of

        limit = step_limit_of(job)
        monitor.before_backward, limit.catch_up = limit.before_backward, monitor.loop.look_for_update


def configure(job: Job) -> None:
    from harness.runtime.process.rank.torch import support, trial  # which a watched job need not wait for

    follow(job)
    monitor = torch_monitor_of(job)
    support.require_dtype(job)
    if job.spec.nodes == 1:
        meet_through_files(job.rendezvous_folder)
    trial.begin_if_asked(job)
    monitor.after_first_step = lambda: _leave_if_not_taken(job, monitor)
    job.at_end.append(lambda: _require_settings(job, monitor))


def _leave_if_not_taken(job: Job, monitor: TorchMonitor) -> None:
    """Not by an exception, which the script might catch."""
    if reason := _not_taken(job, monitor):
        job.events.emit(events.Unsupported(reason, is_not_taken=True))
        os._exit(1)


def _require_settings(job: Job, monitor: TorchMonitor) -> None:
    only_predicts = not monitor.loop.activity.steps and job.spec.entry == "main"
    if only_predicts and (reason := _not_taken(job, monitor)):
        raise Unsupported(reason, is_not_taken=True)


def _not_taken(job: Job, monitor: TorchMonitor) -> str | None:
    """Only a library's loop can be given the cell's settings. Any other must have had them by itself."""
    seen, spec = monitor.observed, job.spec
    checks = [("dtype", DTYPES[spec.precision.dtype], "{precision}"), ("parallel", spec.parallel.engine, "{parallel}")]
    if seen.parallel == spec.parallel.engine and spec.is_program and job.makes_own_ranks:
        ask_for_ranks(spec, seen.ranks)
        checks.append(("ranks", spec.ranks, "{ranks}"))  # type: ignore[arg-type]
    unmet = [(key, value, word) for key, value, word in checks if seen.dtype and getattr(seen, key) != value]
    if not unmet:
        return None
    what = " and ".join(f"{key} was {getattr(seen, key)}, not {value}" for key, value, _ in unmet)
    words = " and ".join(word for _, _, word in unmet)
    return f"The script's loop did not take the cell's settings: {what}. If it has a flag for that, give it {words}."
