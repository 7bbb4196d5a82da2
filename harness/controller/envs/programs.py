"""Other programs, such as uv and mmdebstrap: how they are run, and what is quoted of them."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.controller.envs.cache import Say
from harness.errors import BuildError
from harness.protocol import secrets
from harness.runtime.process.supervise import processes

_KEPT_LINES = 12


def run(
    command: Sequence[str | Path], cwd: Path | None = None, env: dict[str, str] | None = None, hear: Say | None = None
) -> str:
    """Returns what a builder prints, and passes each line to `hear`. None of its processes outlives this one."""
    lines = []
    with subprocess.Popen(
        [sys.executable, "-I", "-S", processes.__file__, *command],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
        preexec_fn=lambda: processes.die_with_parent(signal.SIGTERM),
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                lines.append(line.rstrip())
                if hear:
                    hear(secrets.hidden(lines[-1]))
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise BuildError(secrets.hidden("\n".join([f"{Path(command[0]).name} failed:", *lines[-_KEPT_LINES:]])))
    return "\n".join(lines)


def complaint(text: str) -> str:
    """A container engine ends its error with a hint at its help."""
    return last_line("\n".join(line for line in text.splitlines() if "--help" not in line))


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["nothing"])[-1]
