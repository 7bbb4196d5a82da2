"""Which of Trainer's checkpoints are whole. One that a kill cut short looks the same by name."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from harness.runtime.process.rank.context import Job

_MARK = "complete"


def folder(job: Job) -> Path:
    return job.out / "checkpoints"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rsplit("-", 1)[1])


def mark_complete(job: Job, step: int) -> None:
    """The mark lists the files, since a kill can also come while Trainer deletes an old checkpoint."""
    checkpoint = folder(job) / f"checkpoint-{step}"
    files = [path.relative_to(checkpoint) for path in checkpoint.rglob("*") if path.is_file()]
    (checkpoint / _MARK).write_bytes(b"".join(bytes(file) + b"\n" for file in files))


def latest(job: Job) -> Path | None:
    """The checkpoint to go on from, if the run is a resumed one."""
    whole = filter(_is_whole, folder(job).glob("checkpoint-*")) if job.resume else []
    return max(whole, key=step_of, default=None)


def prepare_resume(job: Job) -> Path | None:
    """Returns `latest`. A resumed run also tells the user where it goes on, and clears away what a kill left."""
    checkpoint = latest(job)
    if job.resume:
        job.note(f"Going on from {checkpoint.name}." if checkpoint else "No whole checkpoint: starting from step 1.")
        if job.is_main:
            _remove_incomplete(job)
    return checkpoint


def _is_whole(checkpoint: Path) -> bool:
    try:
        listed = (checkpoint / _MARK).read_bytes().split(b"\n")[:-1]
    except OSError:
        return False
    return all((checkpoint / os.fsdecode(file)).exists() for file in listed)


def _remove_incomplete(job: Job) -> None:
    """Trainer would count them when it deletes all but the newest."""
    for checkpoint in folder(job).glob("checkpoint-*"):
        if not _is_whole(checkpoint):
            shutil.rmtree(checkpoint)
