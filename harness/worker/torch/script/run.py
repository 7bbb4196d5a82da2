"""Starts the script as `python SCRIPT ARGUMENTS` would, in a process that is ready to be the cell."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from pathlib import Path
from typing import Sequence

from harness.errors import InputError
from harness.worker.confine.enter import confine
from harness.worker.context import Job
from harness.worker.torch.script import launch, outputs, trainer
from harness.worker.torch.script.loop import OwnLoop
from harness.worker.torch.script.settings import Settings
from harness.worker.torch.session import wait_for_ranks


def run_script(
    job: Job, path: str | Path, arguments: Sequence[str] = (), writable: Sequence[str] = (), vary_split: bool = False
) -> None:
    """Run a script whose Trainer takes the cell's settings, and whose files go to the cell's folder.

    It may also write in the `writable` folders. With `vary_split`, ranks split the batch unlike the script where they
    can, which shows more faults. Under `--preview`, the script ends where its training would begin.
    """
    script = Path(path).absolute()
    mirror = confine(job, writable, wait_for_ranks)
    outputs.redirect_libraries(mirror)
    outputs.keep_off_the_network(job)
    settings = Settings(job, mirror, vary_split)
    settings.install()
    loop = OwnLoop(job)
    trainer.install(job, settings, loop)
    try:
        with launch.as_if_launched(job):
            _run_as_main(job, script, arguments)
    except SystemExit as leaving:
        if leaving.code:
            _explain_refusal(script, leaving)
            raise
    loop.conclude()


def _run_as_main(job: Job, script: Path, arguments: Sequence[str]) -> None:
    # The scenario's modules must not stand in for the script's siblings.
    sys.path[:] = [str(script.resolve().parent), *(entry for entry in sys.path if entry != str(job.folder))]
    sys.modules.pop("job", None)
    sys.argv = [str(script), *arguments]
    runpy.run_path(str(script), run_name="__main__")


def _explain_refusal(script: Path, leaving: SystemExit) -> None:
    """argparse prints its complaint and exits, which would leave the result with a bare status."""
    for frame, _ in traceback.walk_tb(leaving.__traceback__):
        if frame.f_code is argparse.ArgumentParser.error.__code__:
            complaint = " ".join(frame.f_locals["message"].split())
            raise InputError(f"{script.name} refuses its arguments: {complaint}. Set script.args.") from None
