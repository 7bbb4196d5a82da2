"""The public API for a job that is a user's own command. It imports no framework."""

from harness.runtime.process.script.run import run_command, run_script

__all__ = ["run_command", "run_script"]
