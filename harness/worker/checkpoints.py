"""Which of Trainer's checkpoints are whole. One that a kill cut short looks the same by name."""

from __future__ import annotations

import shutil
from pathlib import Path

from harness.worker.context import Job

_MARK = "complete"


def folder(job: Job) -> Path:
    return job.out / "checkpoints"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rsplit("-", 1)[1])


def mark_complete(job: Job, step: int) -> None:
    (folder(job) / f"checkpoint-{step}" / _MARK).touch()


def latest(job: Job) -> Path | None:
    """The checkpoint to go on from, if the run is a resumed one."""
    whole = [mark.parent for mark in folder(job).glob(f"checkpoint-*/{_MARK}")] if job.resume else []
    return max(whole, key=step_of, default=None)


def prepare_resume(job: Job) -> Path | None:
    """Returns `latest`. A resumed run also tells the user where it goes on, and clears away what a kill left."""
    checkpoint = latest(job)
    if job.resume:
        job.note(f"Going on from {checkpoint.name}." if checkpoint else "No whole checkpoint: starting from step 1.")
        if job.is_main:
            _remove_incomplete(job)
    return checkpoint


def _remove_incomplete(job: Job) -> None:
    """Trainer would count them when it deletes all but the newest."""
    for checkpoint in folder(job).glob("checkpoint-*"):
        if not (checkpoint / _MARK).exists():
            shutil.rmtree(checkpoint)
