"""Plain torch, on which every other loop but Paddle's stands. It takes a cell's ranks, and no other setting."""

from __future__ import annotations

import os

from harness.errors import Unsupported
from harness.protocol import events
from harness.protocol.settings import DTYPES
from harness.runtime.integrations.torch.cpu import meet_through_files
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.torch import support, trial
from harness.runtime.process.rank.torch.watching import Watching, watching_of
from harness.runtime.process.script.launch import ask_for_ranks


def follow(job: Job) -> None:
    watching = watching_of(job)
    watching.see_everything()
    if job.config.train.max_steps:
        from harness.runtime.emulate.step_limit import step_limit_of

        limit = step_limit_of(job)
        watching.before_backward, limit.catch_up = limit.before_backward, watching.watcher.look_for_update


def configure(job: Job) -> None:
    follow(job)
    watching = watching_of(job)
    support.require_dtype(job)
    if job.spec.nodes == 1:
        meet_through_files(job.rendezvous_folder)
    trial.begin_if_asked(job)
    watching.after_first_step = lambda: _leave_if_not_taken(job, watching)
    job.at_end.append(lambda: _require_settings(job, watching))


def _leave_if_not_taken(job: Job, watching: Watching) -> None:
    """Not by an exception, which the script might catch."""
    if reason := _not_taken(job, watching):
        job.events.emit(events.Unsupported(reason, is_not_taken=True))
        os._exit(1)


def _require_settings(job: Job, watching: Watching) -> None:
    only_predicts = not watching.watcher.activity.steps and job.spec.entry == "main"
    if only_predicts and (reason := _not_taken(job, watching)):
        raise Unsupported(reason, is_not_taken=True)


def _not_taken(job: Job, watching: Watching) -> str | None:
    """Only a library's loop can be given the cell's settings. Any other must have had them by itself."""
    seen, spec = watching.observed, job.spec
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
