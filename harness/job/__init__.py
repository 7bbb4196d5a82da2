"""The public API for a scenario's job, with `harness.job.torch`. docs/scenarios.md describes both."""

from harness.errors import InputError, Unsupported
from harness.worker.context import Job
from harness.worker.readers import read_corpus, read_lines, read_records

__all__ = ["InputError", "Job", "Unsupported", "read_corpus", "read_lines", "read_records"]
